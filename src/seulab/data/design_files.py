"""Design files: seulab's JSON format, and plain Stan data for the published model.

The schemas are stored formats. Each key is written out as an alias, so that renaming a Python
field changes no file. Indices in both formats count from 1.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, FailFast, Field

from seulab.arrays import FloatArray, IntArray, LabelArray
from seulab.data.factor_recovery import match_terms, restore_factors
from seulab.data.factors import Factor, cross_factors
from seulab.data.generator_settings import GeneratorSettings
from seulab.data.problems import MAX_CELLS, MAX_CONSEQUENCES, Problems
from seulab.data.trials import Variable
from seulab.errors import InputError, prefix_errors
from seulab.io import files, manifests
from seulab.settings import Schema

FORMAT, VERSION = "seulab-design", 2
#: The version of a design with no amounts and no ambiguity, which earlier releases read whole.
_ORDINAL_VERSION = 1


def _unwrap_scalar(value: object) -> object:
    """Accept a scalar in a list of length 1, as R's JSON writers store it."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


_Integer = Annotated[int, Field(gt=-(2**31), lt=2**31)]
_Count = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_unwrap_scalar)]
_ConsequenceCount = Annotated[
    int, Field(ge=2, le=MAX_CONSEQUENCES), BeforeValidator(_unwrap_scalar)
]
_Integers = Annotated[list[_Integer], FailFast()]
_IntegerRows = Annotated[list[_Integers], FailFast()]
_FloatRows = Annotated[list[Annotated[list[float], FailFast()]], FailFast()]
_Labels = tuple[Annotated[str, BeforeValidator(str)], ...]


class _StoredFactor(Schema):
    name: str = Field(alias="name")
    levels: _Labels = Field(alias="levels")
    indices: _Integers = Field(alias="cell_levels")


class _StoredVariable(Schema):
    name: str = Field(alias="name")
    #: If there are levels, each value is an index into them, or 0 if it is missing.
    levels: _Labels | None = Field(None, alias="levels")
    values: Annotated[list[float], FailFast()] = Field(alias="values")


class _StoredDesign(Schema):
    consequence_count: _ConsequenceCount = Field(alias="K")
    feature_count: _Count = Field(alias="D")
    features: _FloatRows = Field(alias="features")
    lotteries: _FloatRows = Field(alias="lotteries")
    amounts: _FloatRows | None = Field(None, alias="amounts")
    ambiguity: Annotated[list[float], FailFast()] | None = Field(None, alias="ambiguity")
    menus: _IntegerRows = Field(alias="menus")
    cell: _Integers = Field(alias="cell")
    cell_names: _Labels = Field(alias="cell_names", min_length=1, max_length=MAX_CELLS)
    predictor_names: _Labels = Field(alias="predictor_names")
    predictors: _FloatRows = Field(alias="predictors")
    #: Absent from files written by release 0.8.0 or earlier.
    factors: list[_StoredFactor] | None = Field(None, alias="factors")
    variables: list[_StoredVariable] = Field([], alias="variables")
    #: An invalid recipe is ignored, so it is validated separately.
    recipe: Any = Field(None, alias="recipe")


class _StanHeader(Schema):
    consequence_count: _ConsequenceCount = Field(alias="K")


class _StanUncertainProblems(Schema):
    problem_count: _Count = Field(alias="M")
    pool_size: _Count = Field(alias="R")
    feature_count: _Count = Field(alias="D")
    features: _FloatRows = Field(alias="w")
    indicators: _IntegerRows = Field(alias="I")


class _StanRiskyProblems(Schema):
    problem_count: _Count = Field(alias="N")
    pool_size: _Count = Field(alias="S")
    lotteries: _FloatRows = Field(alias="x")
    indicators: _IntegerRows = Field(alias="J")


class _StanChoices(Schema):
    uncertain: _Integers = Field([], alias="y")
    risky: _Integers = Field([], alias="z")


class DesignFile(NamedTuple):
    """The content of a design file."""

    problems: Problems
    #: The stored recipe, if it is valid. It may no longer generate `problems`.
    recipe: GeneratorSettings | None
    #: The index, from 0, of the choice within each menu, if the file is Stan data with choices.
    chosen: IntArray | None
    #: As in `StudyDesign.variables`.
    variables: Mapping[str, Variable] = frozendict()


def write_design(
    path: Path,
    problems: Problems,
    recipe: GeneratorSettings | None,
    variables: Mapping[str, Variable],
) -> None:
    """Write `problems` to `path` in seulab's format, with the `recipe` that generated them."""
    factors = [
        {"name": factor.name, "levels": factor.levels, "cell_levels": (factor.indices + 1).tolist()}
        for factor in problems.factors
    ]
    optional = {"amounts": problems.amounts, "ambiguity": problems.ambiguity}
    stored = {key: values.tolist() for key, values in optional.items() if values is not None}
    content = {
        "format": FORMAT,
        "format_version": VERSION if stored else _ORDINAL_VERSION,
        "K": problems.K,
        "D": problems.D,
        "features": problems.features.tolist(),
        "lotteries": problems.lotteries.tolist(),
        **stored,
        "menus": [[member + 1 for member in menu] for menu in problems.menus],
        "cell": (problems.cell + 1).tolist(),
        "cell_names": problems.cell_names,
        "factors": factors,
        "predictor_names": problems.predictor_names,
        "predictors": problems.predictors.tolist(),
        "recipe": recipe and recipe.to_record(),
    }
    if variables:
        content["variables"] = [
            {"name": name, "levels": values.levels, "values": (values.indices + 1).tolist()}
            if isinstance(values, Factor)
            else {"name": name, "values": values.tolist()}
            for name, values in variables.items()
        ]
    files.write_json(path, content)


def read_design(path: Path) -> DesignFile:
    """Read a design file in either format."""
    with prefix_errors(path):
        return parse_design(files.read_json(path))


def parse_design(content: dict[str, Any]) -> DesignFile:
    """Validate the JSON object of a design file in either format."""
    if "format_version" in content:
        manifests.validate_version(content, FORMAT, VERSION)
        design = _convert_stored_design(stored := _StoredDesign.parse(content))
        variables = {v.name: _convert_variable(v, design.problems) for v in stored.variables}
        return design._replace(variables=variables)
    problems = _parse_stan_problems(content)
    return DesignFile(problems, None, _parse_stan_choices(content, problems))


def _convert_variable(stored: _StoredVariable, problems: Problems) -> Variable:
    values = np.array(stored.values)
    if len(values) != len(problems.sizes):
        raise InputError(f"variables: {stored.name} should have a value for each menu")
    if stored.levels is None:
        return values
    if not np.isin(values, range(len(stored.levels) + 1)).all():
        raise InputError(f"variables: each value of {stored.name} should be the number of a level")
    return Factor(stored.name, stored.levels, values.astype(int) - 1)


def list_alternative_names(problems: Problems) -> LabelArray:
    """Return a name for each member of the pool of a design file, which stores none."""
    names = [f"alternative {r + 1}" for r in range(problems.R)]
    return np.array(names + [f"lottery {s + 1}" for s in range(problems.S)], object)


def _convert_stored_design(stored: _StoredDesign) -> DesignFile:
    recipe = None
    with suppress(InputError):
        recipe = GeneratorSettings.parse(stored.recipe)
    cell_names, names = stored.cell_names, stored.predictor_names
    predictors = _convert_matrix(stored.predictors, "predictors", len(cell_names), len(names))
    factors = restore_factors(_iterate_factor_sets(stored, recipe), cell_names, names, predictors)
    _validate_length(stored.cell, "cell", len(stored.menus))
    amounts = None
    if stored.amounts is not None:
        shape = len(stored.lotteries), stored.consequence_count
        amounts = _convert_matrix(stored.amounts, "amounts", *shape)
    problems = Problems(
        features=_convert_matrix(stored.features, "features", None, stored.feature_count),
        lotteries=_convert_matrix(stored.lotteries, "lotteries", None, stored.consequence_count),
        members=np.fromiter(itertools.chain.from_iterable(stored.menus), int) - 1,
        sizes=np.fromiter(map(len, stored.menus), int),
        cell=np.array(stored.cell, int) - 1,
        predictors=predictors,
        predictor_terms=match_terms(factors, names, predictors),
        cell_names=cell_names,
        factors=factors,
        amounts=amounts,
        ambiguity=None if stored.ambiguity is None else np.array(stored.ambiguity),
    )
    return DesignFile(problems, recipe, None)


def _iterate_factor_sets(
    stored: _StoredDesign, recipe: GeneratorSettings | None
) -> Iterator[tuple[Factor, ...]]:
    """Yield the file's own factors, if it has one level index per cell, and then the recipe's."""
    factors = tuple(
        Factor(factor.name, factor.levels, np.array(factor.indices, int) - 1)
        for factor in stored.factors or ()
    )
    for number, factor in enumerate(factors, start=1):
        if ((factor.indices < 0) | (factor.indices >= len(factor.levels))).any():
            raise InputError(
                f"factors[{number}].cell_levels should be from 1 to {len(factor.levels)}"
            )
    if all(len(factor.indices) == len(stored.cell_names) for factor in factors):
        yield factors
    if recipe:
        yield cross_factors(recipe.cells)


def _parse_stan_problems(content: dict[str, Any]) -> Problems:
    K = _StanHeader.parse(content).consequence_count
    features: FloatArray = np.zeros((0, 0))
    lotteries: FloatArray = np.zeros((0, K))
    menus = []
    if "w" in content or "x" not in content:
        uncertain = _StanUncertainProblems.parse(content)
        features = _convert_matrix(
            uncertain.features, "w", uncertain.pool_size, uncertain.feature_count
        )
        menus.append(_convert_indicators(uncertain, "I", first_index=0))
    if "x" in content or content.get("N"):
        risky = _StanRiskyProblems.parse(content)
        lotteries = _convert_matrix(risky.lotteries, "x", risky.pool_size, K)
        menus.append(_convert_indicators(risky, "J", first_index=len(features)))
    members, sizes = map(np.concatenate, zip(*menus, strict=True))
    return Problems(features, lotteries, members, sizes, cell=np.zeros_like(sizes))


def _convert_indicators(
    stored: _StanUncertainProblems | _StanRiskyProblems, key: str, *, first_index: int
) -> tuple[IntArray, IntArray]:
    """Convert a problems x pool matrix of 0 or 1 to the menus' members and sizes."""
    indicators = _convert_matrix(stored.indicators, key, stored.problem_count, stored.pool_size)
    for m, r in np.argwhere((indicators != 0) & (indicators != 1))[:1]:
        raise InputError(f"{key}[{m + 1},{r + 1}] should be 0 or 1, got {indicators[m, r]:g}")
    sizes = np.count_nonzero(indicators, axis=1)
    for m in np.flatnonzero(sizes < 2)[:1]:
        raise InputError(f"row {m + 1} of {key} has a menu of {sizes[m]}; a choice needs 2")
    return first_index + np.nonzero(indicators)[1], sizes


def _parse_stan_choices(content: dict[str, Any], problems: Problems) -> IntArray | None:
    sizes_by_key = dict(zip("yz", np.split(problems.sizes, [problems.M]), strict=True))
    choices = {key: content[key] for key in "yz" if key in content and len(sizes_by_key[key])}
    if not choices:
        return None
    stored = _StanChoices.parse(choices)
    for key, positions in (("y", stored.uncertain), ("z", stored.risky)):
        sizes = sizes_by_key[key]
        _validate_length(positions, key, len(sizes))
        for m in np.flatnonzero(np.less(positions, 1) | np.greater(positions, sizes))[:1]:
            raise InputError(
                f"{key}[{m + 1}] is {positions[m]}, but that menu has {sizes[m]} members; "
                f"{key} is the position within the menu, from 1, not the index in the pool"
            )
    return np.array(stored.uncertain + stored.risky, int) - 1


def _validate_length(values: Sequence[object], key: str, expected_length: int) -> None:
    if len(values) != expected_length:
        raise InputError(f"{key} should have length {expected_length}, got {len(values)}")


def _convert_matrix(
    rows: Sequence[Sequence[float]], key: str, row_count: int | None, column_count: int
) -> FloatArray:
    """Convert `rows` to an array of the expected shape. A `row_count` of None allows any."""
    if not row_count and not any(rows):
        return np.zeros((0, column_count))
    if row_count is not None:
        _validate_length(rows, key, row_count)
    for number, row in enumerate(rows, start=1):
        _validate_length(row, f"{key}[{number}]", column_count)
    return np.array(rows, float)
