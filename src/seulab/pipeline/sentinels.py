"""Sentinels: empty files that represent current results in Snakemake's graph.

Snakemake deletes a job's outputs when the job starts, so a result's record cannot be an output.
"""

from pathlib import Path

from seulab.io import files
from seulab.pipeline.project import Project


def get_sentinel_path(project: Project, relative_path: str) -> Path:
    """Return the sentinel of the result at `relative_path`, which may be a wildcard."""
    return project.output_directory / "work" / "current" / f"{relative_path}.sentinel"


def list_sentinels(project: Project, *targets: str) -> list[Path]:
    """Return the sentinel of every result of `targets`."""
    results = project.get_results(*targets)
    return [get_sentinel_path(project, result.relative_path) for result in results]


def update_sentinels(project: Project) -> None:
    """Create the sentinels of current results, and delete those of all others."""
    for relative_path, result in project.results.items():
        sentinel = get_sentinel_path(project, relative_path)
        if not project.is_current(result):
            sentinel.unlink(missing_ok=True)
        elif not sentinel.exists():
            files.write_text(sentinel, "")
