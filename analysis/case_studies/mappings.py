"""The wide mappings of the published data sets, which the tests and benchmarks use too."""

from pathlib import Path

_DIRECTORY = Path(__file__).parents[2] / "config" / "mappings"


def get_mapping_path(dataset: str) -> Path:
    """Return the mapping file of `dataset`, such as ``mixed_gambles``."""
    return _DIRECTORY / f"{dataset}.yaml"
