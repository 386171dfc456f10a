"""The pipeline and the site, in a copy of the repository whose path has a space in it."""

import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import browser
import pandas as pd
import pytest
from capabilities import requires_pipeline
from matplotlib.figure import Figure

from seulab import versions
from seulab.errors import SeulabError
from seulab.io import files
from seulab.model.spec import ModelSpec
from seulab.pipeline import rendering
from seulab.pipeline.project import Project
from seulab.site import load

ROOT = Path(__file__).parents[1]
SHORT_FIT_OVERRIDES = ["draws=250", "max_attempts=1"]
pytestmark = requires_pipeline
_IGNORED_PATTERNS = (
    *(".git", ".*_cache", ".quarto", ".snakemake"),
    *("_site", "_freeze", "work", "runs", "tests"),
)


@pytest.fixture
def clone(tmp_path):
    """A copy of the repository like a fresh clone: new file times, and no Snakemake metadata."""
    ignore = shutil.ignore_patterns(*_IGNORED_PATTERNS)
    return shutil.copytree(
        ROOT, tmp_path / "my_files" / "a clone", ignore=ignore, copy_function=shutil.copy
    )


def run_snakemake(clone, *arguments):
    command = [clone / "run", "snakemake", *arguments]
    process = subprocess.run(command, cwd=clone, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-5000:]
    return process.stdout + process.stderr


def find_stale_results(clone, *options):
    """Return the results that a dry run would rebuild, and its number of `fit` jobs."""
    output = run_snakemake(clone, "--dry-run", *options)
    return set(re.findall(r"wildcards: result=(.*)", output)), output.count("rule fit:")


def edit_files(directory, path_pattern, pattern, replacement):
    """Replace the regular expression `pattern` in the matching files. At least one must change."""
    changed_count = 0
    for path in directory.glob(path_pattern):
        source = path.read_text()
        path.write_text(edited := re.sub(pattern, replacement, source, flags=re.MULTILINE))
        changed_count += edited != source
    assert changed_count, f"{pattern!r} changed no file that matches {path_pattern}"


def read_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_committed_results_are_current_and_small(clone):
    assert find_stale_results(clone) == (set(), 0)
    assert sum(map(len, read_directory(clone / "results").values())) < 6_000_000
    project = Project(clone)
    assert find_stale_results(clone, "--forceall") == (set(project.results), len(project.chunks))
    stored = {str(path.relative_to(clone / "results")) for path in clone.glob("results/*/*/")}
    analysis_roots = ("case_studies/", "simulations/")
    assert {path for path in stored if not path.startswith(analysis_roots)} == set(project.results)


def test_renames_messages_and_tuning_invalidate_no_result(clone):
    sources = "src/seulab/**/*.py"
    # Quoted names are stored keys, and one-word field names also occur in other roles.
    for name in ("ModelSpec", *(field for field in ModelSpec.__annotations__ if "_" in field)):
        edit_files(clone, sources, rf"""(?<!["'])\b{name}\b(?!["'])""", f"{name}_renamed")
    edit_files(clone, sources, r"\bcompute_", "renamed_compute_")
    edit_files(clone, sources, r'(raise \w+\(\s*f?")', r"\1Edited: ")
    edit_files(clone, "src/seulab/inference/hmc/*.py", r"^([A-Z_, ]+ = .*\d\.\d+)$", r"\g<1>1")
    edit_files(clone, "stan/**/*.stan", r"target \+= ", "target += 0 + ")
    edit_files(clone, "analysis/*.py", r'\A"""', '"""Edited. ')
    edit_files(clone, "foundations/*.qmd", r"^## ", "## Edited: ")
    edit_files(clone, "config/*.yaml", r"^# ", "# Edited: ")
    assert find_stale_results(clone) == (set(), 0)


def test_changed_condition_invalidates_only_itself_and_dry_run_deletes_nothing(clone):
    results_before = read_directory(clone / "results")
    edit_files(clone, "config/learning.yaml", r"\{K: 4\}", "{K: 5}")
    assert find_stale_results(clone) == ({"learning/K-4"}, 1)
    with pytest.raises(SeulabError, match="learning/K-4 is missing or out of date"):
        load("learning", clone)
    assert read_directory(clone / "results") == results_before


@pytest.mark.parametrize(
    ("version_table", "name", "is_affected"),
    [
        ("SAMPLER_VERSIONS", "stan", lambda task: task == "agreement"),
        ("SAMPLER_VERSIONS", "jax", lambda task: task not in ("prior_predictive", "information")),
        ("TASK_VERSIONS", "information", lambda task: task == "information"),
        ("TASK_VERSIONS", "recovery", lambda task: task in ("recovery", "optimization")),
        (None, "SIMULATION_VERSION", lambda task: True),
    ],
)
def test_new_version_invalidates_the_results_that_use_it(
    version_table, name, is_affected, monkeypatch
):
    namespace = getattr(versions, version_table) if version_table else vars(versions)
    monkeypatch.setitem(namespace, name, namespace[name] + 1)
    project = Project(ROOT)
    for relative_path, result in project.results.items():
        assert project.is_current(result) != is_affected(result.task), relative_path


def test_truncated_result_names_its_target_and_is_rebuilt(clone):
    path = clone / "results/prior_predictive/m_0/rows.parquet"
    expected = pd.read_parquet(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(SeulabError, match=r"Build it with: \./run snakemake prior_predictive$"):
        load("prior_predictive", clone)
    run_snakemake(clone, "prior_predictive")
    pd.testing.assert_frame_equal(pd.read_parquet(path), expected, rtol=1e-3)


def test_page_cache_is_invalidated_exactly_when_its_inputs_change(clone):
    def find_valid_pages():
        """Return the pages whose cache survives invalidation, and refill the cache."""
        rendering.invalidate_page_cache(clone)
        valid_pages = {path.parent.name for path in clone.glob("_freeze/**/cached")}
        for page in files.read_json(clone / "_freeze/inputs.json"):
            files.write_text(clone / "_freeze" / page / "cached", "")
        return valid_pages

    find_valid_pages()
    pages = find_valid_pages()
    assert {"index", "recovery", "pooling"} < pages
    edit_files(clone, "config/wrong_prior.yaml", "seed: 2026", "seed: 1")
    assert pages - find_valid_pages() == {"concentrated-prior"}
    next(clone.glob("results/pooling/*/families.csv")).write_text("changed")
    assert "pooling" in pages - find_valid_pages()
    next(clone.glob("results/simulations/safe_defaults/*/rows.csv")).write_text("changed")
    assert pages - find_valid_pages() == {"index", "safe-defaults"}
    for source in ("analysis/sentences.py", "stan/components/new.stan"):
        sentinel = rendering.get_site_sentinel_path(Project(clone))
        files.write_text(clone / source, "changed")
        assert find_valid_pages() == set(), source
        assert rendering.get_site_sentinel_path(Project(clone)) != sentinel, source


def test_stan_engine_builds_targets_with_no_failed_fit(clone):
    project = Project(clone, {"engine": "stan"})
    assert {chunk.study.engine for chunk in project.chunks.values()} == {"stan"}
    assert {result.target for result in project.results.values()} == set(project.targets)
    targets = ["recovery", "concentration_sweep", "sbc", "joint_posterior", "population"]
    overrides = ["engine=stan", "replicates=2", *SHORT_FIT_OVERRIDES]
    run_snakemake(clone, *targets, "--config", *overrides)
    records = [files.read_json(path) for path in clone.glob("runs/*/results/*/*/record.json")]
    assert [record["engine"] for record in records] == ["stan"] * 15
    recoveries = [record for record in records if record["task"] == "recovery"]
    assert [(record["n_fits"], record["n_failed"]) for record in recoveries] == [(2, 0)] * 12


class PageParser(HTMLParser):
    """Collect an HTML file's element ids, links, loaded resources, and images without alt text."""

    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.resources, self.missing_alt_count = set(), [], [], 0
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.ids.add(attrs.get("id"))
        self.missing_alt_count += tag == "img" and not attrs.get("alt")
        if url := attrs.get("href") or attrs.get("src"):
            (self.links if tag == "a" else self.resources).append(url)


def assert_valid_site(site_directory):
    pages = {path: PageParser(path) for path in site_directory.rglob("*.html")}
    assert len(pages) > 10
    for path, page in pages.items():
        text = re.sub(r"<annotation.*?</annotation>", "", path.read_text(), flags=re.DOTALL)
        assert not re.search(r"\?@|\?var:|\{python\}|\\frac|cell-output-(stderr|error)", text), path
        assert not [url for url in page.resources if "//" in url[:8]], path
        assert not page.missing_alt_count, path
        assert f"seulab {versions.__version__} ·" in text, path
        computed_tables = re.findall(r'<div id="tbl-[\w-]+" class="cell ', text)
        assert len(computed_tables) == text.count(">Download CSV<"), path
        for url in page.links + page.resources:
            if ":" not in url:
                relative_path, _, anchor = url.partition("#")
                target = (path.parent / relative_path).resolve() if relative_path else path
                assert target.exists(), (path, url)
                assert not anchor or anchor in pages[target].ids, (path, url)


@pytest.mark.xdist_group("site")
def test_overridden_run_renders_a_valid_site_in_its_own_directory(clone):
    results_before = read_directory(clone / "results")
    arguments = ["--config", "replicates=4", *SHORT_FIT_OVERRIDES]
    run_snakemake(clone, *arguments)
    assert read_directory(clone / "results") == results_before
    assert not (clone / "_site").exists()
    assert "Nothing to be done" in run_snakemake(clone, *arguments)
    (site_directory,) = clone.glob("runs/*/_site")
    assert "This run used" in (site_directory / "index.html").read_text()
    model_page = (site_directory / "foundations/model.html").read_text()
    for path in clone.glob("stan/**/*.stan"):
        assert f">{path.relative_to(clone).as_posix()}<" in model_page
    assert_valid_site(site_directory)
    assert browser.find_site_errors(site_directory) == []
    search_index = (site_directory / "search.json").read_text()
    assert ("show_table(" in search_index, "plot_route_errors" in search_index) == (False, False)
    assert "docs/clusters.html" in browser.search_site(site_directory, "SLURM")


def test_find_site_errors_reports_each_kind_of_error(tmp_path):
    (tmp_path / "index.html").write_text(
        '<p style="width: 900px">\\alpha</p><img src="http://example.invalid/a.png">'
        '<div style="overflow: auto"><img src="wide.png" width="1400"></div>'
        '<div style="overflow: auto"><table width="1100"><tr><td>label<td>1</table></div>'
        '<img src="wide.png" width="300"><script>missing()</script>'
    )
    Figure(figsize=(8, 2)).savefig(tmp_path / "wide.png")
    errors = " ".join(browser.find_site_errors(tmp_path))
    for text in (
        *("external request", "not defined", "pixels wide", "broken image", "shows \\alpha"),
        *("clipped image", "illegible image", "no sign of scrolling", "row labels scroll away"),
        'are clipped from "label1"',
    ):
        assert text in errors


def test_run_without_a_package_manager_says_what_to_install(clone, tmp_path):
    for tool in ("bash", "dirname"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    process = subprocess.run(
        [clone / "run"], env={"PATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert (process.returncode, "Install micromamba" in process.stderr) == (1, True)
