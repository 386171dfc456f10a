"""Render the site, and invalidate stale entries in Quarto's cache of executed pages."""

import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

import yaml

from seulab.errors import SeulabError
from seulab.io import files
from seulab.io.manifests import compute_checksum
from seulab.pipeline.project import Project
from seulab.pipeline.site_variables import build_site_variables, find_repository_url
from seulab.studies.keys import compute_digest

#: Summaries of third-party data. Overridden runs read the project's own.
CASE_STUDY_RESULTS = Path("results", "case_studies")
#: The studies that packages in `analysis` define. Overridden runs read the project's own too.
SIMULATION_RESULTS = Path("results", "simulations")
_ANALYSIS_RESULTS = (CASE_STUDY_RESULTS, SIMULATION_RESULTS)
#: Inputs of every executed page, besides this package.
_COMMON_SOURCES = ("_quarto.yml", "analysis", "site", "stan")
#: The files and directories that make up the site, besides results.
_SITE_SOURCES = (
    *(*_COMMON_SOURCES, "index.qmd", "about.qmd", "foundations", "case_studies", "docs"),
    *("CITATION.cff", "LICENSE"),
)
#: In the output directory of an overridden run, this file tells pages which results to read.
_OVERRIDES_FILE_NAME = "overrides.json"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_GENERATED_FILE_PATTERN = re.compile(r"__pycache__|_files/|\.quarto_ipynb")


def load_site_project(site_directory: Path) -> Project:
    """Return the project, with any overrides, whose pages are in `site_directory`."""
    if (overrides_path := site_directory / _OVERRIDES_FILE_NAME).exists():
        return Project(site_directory.parents[1], files.read_json(overrides_path))
    return Project(site_directory)


def get_site_sentinel_path(project: Project) -> Path:
    """Return a file that exists exactly when the rendered site is current."""
    sources = [project.directory / name for name in _SITE_SOURCES]
    sources += [_PACKAGE_DIRECTORY, *(project.directory / path for path in _ANALYSIS_RESULTS)]
    url = find_repository_url(project.directory)
    key = compute_digest([_hash_paths(sources), url, project.get_keys(*project.targets)])
    return project.output_directory / "_site" / f".rendered-{key}"


def render_site(project: Project, log_path: str) -> None:
    """Run Quarto. An overridden run renders a copy of the sources in its output directory."""
    site_directory = project.output_directory
    if site_directory != project.directory:
        for source in (project.directory / name for name in (*_SITE_SOURCES, "scripts")):
            if source.is_dir():
                shutil.rmtree(site_directory / source.name, ignore_errors=True)
                shutil.copytree(source, site_directory / source.name)
            elif source.exists():
                shutil.copy(source, site_directory)
        files.write_json(site_directory / _OVERRIDES_FILE_NAME, project.overrides.to_dict())
    sentinel = get_site_sentinel_path(project)
    with Path(log_path).open("w") as log:
        process = subprocess.run(["quarto", "render"], cwd=site_directory, stdout=log, stderr=log)
    if process.returncode:
        raise SeulabError(f"Quarto failed:\n{Path(log_path).read_text()[-3000:]}")
    for stale_sentinel in sentinel.parent.glob(".rendered-*"):
        stale_sentinel.unlink()
    sentinel.touch()


def write_site_variables(site_directory: Path) -> None:
    """Write Quarto's `_variables.yml`, unless it is current: a write restarts a preview."""
    text = yaml.safe_dump(build_site_variables(load_site_project(site_directory).directory))
    if not (path := site_directory / "_variables.yml").exists() or path.read_text() != text:
        files.write_text(path, text)


def invalidate_page_cache(site_directory: Path) -> None:
    """Delete the cached execution of each page whose results, settings or code have changed.

    Quarto's `freeze: auto` hashes only a page's own text. Here a page also depends on every study
    and case study whose name it has as a string literal.
    """
    project = load_site_project(site_directory)
    code_digest = _hash_paths(
        [_PACKAGE_DIRECTORY, *(site_directory / name for name in _COMMON_SOURCES)]
    )
    result_roots = [project.output_directory / "results"]
    result_roots += [project.directory / path for path in _ANALYSIS_RESULTS]
    digests_path = site_directory / "_freeze" / "inputs.json"
    cached_digests = files.read_json(digests_path) if digests_path.exists() else {}
    digests = {}
    for page in (site_directory / "index.qmd", *site_directory.glob("[!_]*/*.qmd")):
        literals = set(re.findall(r"""["'](\w+)["']""", page.read_text(encoding="utf-8")))
        result_directories = [root / name for root in result_roots for name in sorted(literals)]
        keys = project.get_keys(*(target for target in project.targets if target in literals))
        page_name = page.relative_to(site_directory).with_suffix("").as_posix()
        digests[page_name] = compute_digest([code_digest, _hash_paths(result_directories), keys])
        if cached_digests.get(page_name) != digests[page_name]:
            for cache in ("_freeze", ".quarto/_freeze"):
                shutil.rmtree(site_directory / cache / page_name, ignore_errors=True)
    files.write_json(digests_path, digests)


def _hash_paths(paths: Iterable[Path]) -> str:
    """Hash the relative names and the contents of `paths`, recursing into directories."""
    named_files = [
        (file.relative_to(path.parent).as_posix(), file)
        for path in paths
        for file in (path, *sorted(path.rglob("*")))
        if file.is_file()
    ]
    return compute_digest(
        [
            (name, compute_checksum(file))
            for name, file in named_files
            if not _GENERATED_FILE_PATTERN.search(name)
        ]
    )
