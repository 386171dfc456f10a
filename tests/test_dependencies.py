"""pyproject.toml agrees with environment.yml and with the package's imports."""

import ast
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
#: Optional dependencies of other libraries that the package needs and does not import.
INDIRECT_DEPENDENCIES = {
    "flatbuffers",  # jax.export
    "netcdf4",  # xarray's netcdf4 engine
}


def parse_requirements(lines):
    """Return each requirement's specifier by name, without any upper bound."""
    requirements = (Requirement(line.partition(",<")[0]) for line in lines)
    return {canonicalize_name(item.name): str(item.specifier) for item in requirements}


def find_imported_modules():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_lower_bounds_are_the_pinned_versions():
    environment = yaml.safe_load((ROOT / "environment.yml").read_text())
    *conda_packages, pip_section = environment["dependencies"]
    pins = parse_requirements(pip_section["pip"])
    project = PYPROJECT["project"]
    bounds = parse_requirements(project["dependencies"] + PYPROJECT["build-system"]["requires"])
    assert bounds == {name: pins.get(name, "unpinned").replace("==", ">=") for name in bounds}
    assert project["requires-python"].replace(">=", "python=") in conda_packages


def test_declared_dependencies_are_the_imported_ones():
    modules = set(find_imported_modules()) - sys.stdlib_module_names - {"seulab"}
    distributions = metadata.packages_distributions()
    imported = {canonicalize_name(distributions.get(module, [module])[0]) for module in modules}
    project = PYPROJECT["project"]
    required = set(parse_requirements(project["dependencies"]))
    optional = set().union(*map(parse_requirements, project["optional-dependencies"].values()))
    assert imported - required - optional == set(), "imported but not declared"
    assert required - imported - INDIRECT_DEPENDENCIES == set(), "declared but not needed"
    assert required >= INDIRECT_DEPENDENCIES
