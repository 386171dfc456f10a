"""Quarto's pre-render script."""

from pathlib import Path

from seulab.pipeline.rendering import invalidate_page_cache, write_site_variables

write_site_variables(Path.cwd())
invalidate_page_cache(Path.cwd())
