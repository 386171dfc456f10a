"""The wheel's contents, and its use outside the checkout. See also scripts/check_install.sh."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    """A directory with the extracted wheel."""
    directory = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(directory), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory / "site-packages")
    return directory / "site-packages"


def read_stan_sources(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.stan")}


def test_wheel_contains_every_stan_source(site_packages):
    sources = read_stan_sources(site_packages / "seulab/stan")
    assert Path("seu.stan") in sources
    assert sources == read_stan_sources(ROOT / "stan")


def test_wheel_excludes_case_studies_and_page_prose(site_packages):
    assert [path.name for path in site_packages.iterdir() if path.suffix != ".dist-info"] == [
        "seulab"
    ]
    assert not [*site_packages.rglob("case_studies"), *site_packages.rglob("*.qmd")]
    wheel_source = b"".join(map(Path.read_bytes, site_packages.rglob("*.py")))
    analysis_source = b"".join(map(Path.read_bytes, ROOT.glob("analysis/**/*.py")))
    for text in (
        b"from analysis",
        b"gpt4o_ellsberg_study",
        b"risk-ambiguity-DataInBrief",
        b"Offer lotteries with stated odds",
        b"fitted by both Stan and JAX",
        b"Ours, 50 at a time",
    ):
        assert text in analysis_source
        assert text not in wheel_source, text


def test_recover_runs_from_the_wheel_without_writing_to_it(site_packages, tmp_path):
    paths_before = sorted(site_packages.rglob("*"))
    (tmp_path / "study.yaml").write_text(
        "design: {M: 8, K: 3, D: 2, R: 6}\nseed: 11\nreplicates: 2"
    )
    environment = {name: value for name, value in os.environ.items() if name != "CMDSTAN"}
    environment |= {"PYTHONPATH": str(site_packages), "PYTHONDONTWRITEBYTECODE": "1"}

    def run_recover(engine, **variables):
        command = ["-m", "seulab", "recover", "study.yaml", "--engine", engine, "--out", engine]
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, *command], env=environment | variables, **options)

    assert run_recover("jax").returncode == 0
    assert (tmp_path / "jax" / "report.html").exists()
    without_cmdstan = run_recover("stan", HOME=str(tmp_path), USERPROFILE=str(tmp_path))
    assert without_cmdstan.returncode == 2
    assert "conda install -c conda-forge cmdstan" in without_cmdstan.stderr
    assert sorted(site_packages.rglob("*")) == paths_before
