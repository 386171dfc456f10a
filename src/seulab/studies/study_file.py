"""Study files: YAML settings, with named conditions and sweeps over any key."""

import itertools
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, Field
lazy import pandas as pd

from seulab.errors import InputError, format_suggestion, prefix_errors
from seulab.io import files
from seulab.settings import Settings
from seulab.studies import study_sources
from seulab.studies.model_comparison import COMPARE_KEY, ModelComparison
from seulab.studies.study import Study
lazy from seulab.studies.pilot_reading import FinishedFit

type StudySource = str | Path | Mapping[str, Any] | pd.DataFrame | FinishedFit

MAX_CONDITIONS = 500
#: The name of the single condition of a study without `conditions` or `sweep`.
DEFAULT_CONDITION = "main"
_CONDITION_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]*")


class PipelineSettings(Settings):
    """What the pipeline computes and stores for a study. `seulab recover` ignores this."""

    task: Literal[
        "recovery", "prior_predictive", "posterior_draws", "information", "optimization", "plan"
    ] = "recovery"
    #: For an optimization, parameters, with commas. For a plan, the keywords of `seulab.plan`.
    target: str | dict[str, Any] | None = None
    #: The parameters, or families of them, to store for every replicate.
    keep: tuple[str, ...] = ()
    #: Whether to store each replicate's scores, for paired differences, and the rank counts.
    scores: bool = True
    ranks: bool = False
    #: How many replicates to fit with Stan as well.
    stan_replicates: int = Field(0, ge=0)


class Condition(NamedTuple):
    """One condition of a study file."""

    study: Study
    pipeline: PipelineSettings
    #: The models to recover, if it has `compare`. `study` is then the first of them.
    comparison: ModelComparison | None = None

    @property
    def recovered(self) -> Study | ModelComparison:
        """What `recover` runs: the comparison if there is one, and otherwise the study."""
        return self.comparison or self.study


class _ConditionSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    conditions: dict[str, dict[str, Any] | None] = {}
    sweep: dict[str, list[Any]] = {}


def read_study_file(path: Path, overrides: Mapping[str, Any] = {}) -> dict[str, Condition]:
    """Read a study file's conditions, by name. `overrides` replace settings in all of them.

    A table of trials or a fit's directory is a study with one condition; see `resolve_study`.
    """
    if settings := study_sources.infer_settings(path):
        return {DEFAULT_CONDITION: _parse_condition(_apply_overrides(settings, overrides), Path())}
    with prefix_errors(path):
        content = files.read_yaml(path)
        valid_keys = (
            *Study.model_fields,
            *_ConditionSettings.model_fields,
            COMPARE_KEY,
            "pipeline",
        )
        for key in content.keys() - set(valid_keys):
            raise InputError(f"unknown key '{key}'; {format_suggestion(str(key), valid_keys)}")
        sections = {
            key: content.pop(key) for key in _ConditionSettings.model_fields if key in content
        }
        overrides_by_name = _expand_conditions(_ConditionSettings.parse(sections))
        conditions = {}
        for name, condition_overrides in overrides_by_name.items():
            with prefix_errors(f"condition '{name}'" if sections else None):
                settings = _apply_overrides(content, *condition_overrides, overrides)
                conditions[name] = _parse_condition(settings, path.parent)
        return conditions


def resolve_study(source: StudySource | Study, overrides: Mapping[str, Any] = {}) -> Study:
    """Return the study that `source` is, names by its path, or describes by its settings.

    A table of trials, as a path or a DataFrame, is the design of a study with the default model. A
    fit, as a directory or a `FitResult`, is the pilot of a study with its model and design.
    """
    if not isinstance(source, Study):
        return resolve_condition(source, overrides).study
    if not overrides:
        return source
    return resolve_condition(source.to_settings() | {"design": source.design}, overrides).study


def resolve_condition(source: StudySource, overrides: Mapping[str, Any] = {}) -> Condition:
    """Return the only condition of `source`, which is as in `resolve_study`, under `overrides`."""
    if isinstance(source, str | Path):
        return _select_condition(source, None, overrides)
    settings = source if isinstance(source, Mapping) else study_sources.infer_settings(source)
    if settings is None:
        raise InputError(
            f"study: expected a path, dict, DataFrame or FitResult, got {type(source).__name__}"
        )
    return _parse_condition({**settings, **overrides}, Path())


def read_condition(path: str | Path, condition: str | None = None, **overrides: object) -> Study:
    """Read one condition of a study file. `condition` is required if the file has several."""
    return _select_condition(path, condition, overrides).study


def _select_condition(
    path: str | Path, condition: str | None, overrides: Mapping[str, Any]
) -> Condition:
    conditions = read_study_file(Path(path), overrides)
    name = next(iter(conditions)) if condition is None and len(conditions) == 1 else condition
    if name is None:
        raise InputError(f"{path}: it has {len(conditions)} conditions; expected exactly one")
    if name not in conditions:
        raise InputError(
            f"{path}: there is no condition '{name}'; {format_suggestion(name, conditions)}"
        )
    return conditions[name]


def _expand_conditions(settings: _ConditionSettings) -> dict[str, list[dict[str, Any]]]:
    """Return the overrides of each combination of a named condition and sweep values, by name."""
    axes = [[(name, overrides or {}) for name, overrides in settings.conditions.items()]]
    leaf_keys = [key.rpartition(".")[2] for key in settings.sweep]
    for (key, values), leaf_key in zip(settings.sweep.items(), leaf_keys, strict=True):
        if not values:
            raise InputError(f"sweep.{key}: expected a list of values")
        label = leaf_key if leaf_keys.count(leaf_key) == 1 else key
        axes.append(
            [
                (f"{label}-{_format_sweep_value(value, index)}", {key: value})
                for index, value in enumerate(values)
            ]
        )
    axes = [axis for axis in axes if axis]
    if (condition_count := math.prod(map(len, axes))) > MAX_CONDITIONS:
        raise InputError(
            f"{condition_count:,} conditions is too many; the limit is {MAX_CONDITIONS}"
        )
    overrides_by_name = {
        "_".join(name for name, _ in combination) or DEFAULT_CONDITION: [
            overrides for _, overrides in combination
        ]
        for combination in itertools.product(*axes)
    }
    if len({name.lower() for name in overrides_by_name}) < condition_count:
        raise InputError("two conditions have the same name; check the sweep for duplicate values")
    for name in overrides_by_name:
        if not _CONDITION_NAME_PATTERN.fullmatch(name):
            raise InputError(f"name the condition '{name}' with letters, digits and _ . + - only")
    return overrides_by_name


def _format_sweep_value(value: object, index: int) -> str:
    """Return the part of a condition's name for the `value` at `index` of a sweep."""
    if isinstance(value, list | dict):
        return str(index + 1)
    return re.sub(r"[^A-Za-z0-9.+-]+", "_", str(value)).strip("_")


def _apply_overrides(content: dict[str, Any], *overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `overrides` in order. Sections merge, `a.b` sets a nested key, and None deletes one."""
    result = dict(content)
    for key, value in itertools.chain.from_iterable(mapping.items() for mapping in overrides):
        section, dot, subkey = str(key).partition(".")
        current = result.get(section, {})
        if dot and not isinstance(current, dict):
            raise InputError(f"{key}: {section} is not a section, so it has no key '{subkey}'")
        if dot:
            result[section] = _apply_overrides(current, {subkey: value})
        elif isinstance(value, dict) and isinstance(current, dict):
            result[section] = {
                name: entry for name, entry in (current | value).items() if entry is not None
            }
        else:
            result[section] = value
    return {key: value for key, value in result.items() if value is not None}


def _parse_condition(settings: dict[str, Any], base_directory: Path) -> Condition:
    """Validate the `settings` of one condition. Its paths are relative to `base_directory`."""
    with prefix_errors("pipeline"):
        pipeline = PipelineSettings.parse(settings.pop("pipeline", {}))
    settings = study_sources.resolve_paths(settings, base_directory)
    comparison = ModelComparison.parse(settings) if COMPARE_KEY in settings else None
    study = comparison.study if comparison else Study.parse(settings)
    valid_names = (
        [*study.parameter_index.shapes, *study.parameter_index.names] if pipeline.keep else []
    )
    for name in set(pipeline.keep) - set(valid_names):
        raise InputError(
            f"pipeline.keep: no parameter '{name}'; {format_suggestion(name, valid_names)}"
        )
    return Condition(study, pipeline, comparison)
