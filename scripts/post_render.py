"""Quarto's post-render script."""

import os
from pathlib import Path

from seulab.pipeline.postprocessing import postprocess_site

postprocess_site(Path(os.environ["QUARTO_PROJECT_OUTPUT_DIR"]))
