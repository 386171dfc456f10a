"""Resolve the settings that a study takes from other files: a pilot, and a table of trials."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy import pandas as pd

from seulab.data.problems import Problems
from seulab.data.readers.options import ReaderOptions
from seulab.data.study_design import StudyDesign
from seulab.data.trials import Trials
from seulab.errors import InputError, prefix_errors
from seulab.io import manifests
from seulab.model.builder import FitSettings
from seulab.model.distributions import LogNormal
from seulab.model.model_settings import ModelSettings
from seulab.model.presets import DEFAULT_MODEL
from seulab.model.priors import WIDE_PRIORS, Priors
from seulab.model.structure import list_removed_terms, resolve_model
from seulab.studies.pilot import Pilot
lazy from seulab.data.readers.table_files import is_table_path
lazy from seulab.model.table_reading import read_model_menus
lazy from seulab.studies.pilot_reading import read_pilot

#: In the section `design`, the key of a table of trials. The other keys say how to read it.
TABLE_KEY = "table"
#: The suffixes of study files and design files, which are recognised before the readers load.
_SETTINGS_SUFFIXES = ".yaml", ".yml", ".json"


def is_fit(source: object) -> bool:
    """Return whether `source` is a `FitResult`, or a directory with a record."""
    if isinstance(source, str | Path):
        return (Path(source) / manifests.RECORD_FILE_NAME).is_file()
    return all(hasattr(source, name) for name in ("record", "posterior", "utilities"))


def is_table(source: object) -> bool:
    """Return whether `source` is a DataFrame, or the path of a table or of a directory of them."""
    if source is None or isinstance(source, Mapping | StudyDesign):
        return False
    if not isinstance(source, str | Path):
        return isinstance(source, pd.DataFrame)
    path = Path(source)
    if path.suffix.lower() in _SETTINGS_SUFFIXES:
        return False
    return path.is_dir() or is_table_path(path)


def infer_settings(source: object) -> dict[str, Any] | None:
    """Return the settings of the study that a fit or a table stands for; None for anything else."""
    if is_fit(source):
        return {"pilot": source}
    return {"design": source, "model": DEFAULT_MODEL} if is_table(source) else None


def resolve_paths(settings: Mapping[str, Any], base_directory: Path) -> dict[str, Any]:
    """Return `settings` with each path that is text taken from `base_directory`."""

    def resolve(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
        paths = {key: section[key] for key in keys if isinstance(section.get(key), str)}
        return {**section, **{k: base_directory / Path(v).expanduser() for k, v in paths.items()}}

    resolved = resolve(settings, "design", "pilot")
    if isinstance(design := resolved.get("design"), Mapping):
        resolved["design"] = resolve(design, TABLE_KEY, "wide")
    return resolved


def resolve_pilot(source: Any) -> Pilot | None:
    """Return the `Pilot` that `source` is, or that of the fit which it is or names."""
    if source is None or isinstance(source, Pilot):
        return source
    if not (isinstance(source, str | Path) or is_fit(source)):
        raise InputError(f"expected a fit's directory or a FitResult, got {type(source).__name__}")
    return read_pilot(source)


def resolve_sources(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Read any pilot and table in a study's `settings`, and add the pilot's model and design."""
    resolved = dict(settings)
    with prefix_errors("pilot"):
        if pilot := resolve_pilot(settings.get("pilot")):
            resolved = _select_defaults(pilot, settings) | resolved | {"pilot": pilot}
            if resolved.get("design") is None:
                resolved["design"] = pilot.get_design()
    design = resolved.get("design")
    if is_table(design):
        design = {TABLE_KEY: design}
    if isinstance(design, Mapping) and TABLE_KEY in design:
        resolved["design"] = _read_design_table(design, resolved)
    return resolved


def _select_defaults(pilot: Pilot, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the pilot's model, unless `settings` name another, without what they contradict."""
    given = ModelSettings.parse({k: settings[k] for k in ("include", "exclude") if k in settings})
    defaults = pilot.settings
    if str(settings.get("model", defaults["model"])).lower() != defaults["model"]:
        return {}
    return {
        "model": defaults["model"],
        "include": [name for name in defaults.get("include", ()) if name not in given.exclude],
        "exclude": [name for name in defaults.get("exclude", ()) if name not in given.include],
        "pooling": defaults.get("pooling", {}),
    }


def _read_design_table(section: Mapping[str, Any], settings: Mapping[str, Any]) -> StudyDesign:
    """Read the table of the section `design`, with the columns that the study's model reads."""
    model_keys = settings.keys() & {"model", "include", "exclude", "formula"}
    model = ModelSettings.parse({key: settings[key] for key in model_keys})
    with prefix_errors("design"):
        options = ReaderOptions.parse({k: v for k, v in section.items() if k != TABLE_KEY})
        keywords = options.model_dump(exclude_unset=True)
        keywords |= model.model_dump(mode="json", include={"model", *model_keys})
        if (pilot := settings.get("pilot")) and pilot.feature_names:
            keywords.setdefault("consequences", pilot.population.consequence_count)
        data = read_model_menus(section[TABLE_KEY], FitSettings.parse(keywords))
    return StudyDesign.from_choices(data)


def inherit_priors(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return resolved `settings` with the pilot's prior for each key that they do not set."""
    pilot, priors = settings.get("pilot"), settings.get("priors", {})
    if pilot is None or not isinstance(priors, Mapping):
        return dict(settings)
    is_default = str(settings["model"]).lower() == DEFAULT_MODEL
    inherited = _list_inherited_priors(pilot, is_default)
    return {**settings, "priors": inherited | dict(priors)}


def _list_inherited_priors(pilot: Pilot, is_default_model: bool) -> dict[str, Any]:
    """Return the priors that `fit` used, with the same one for alpha and for gamma0."""
    given = dict(pilot.settings.get("priors", {}))
    priors = Priors.parse(given)
    if "alpha" in given and not priors.alpha.is_fixed:
        given.setdefault("gamma0", str(priors.alpha.log))
    if "gamma0" in given and not priors.gamma0.is_fixed:
        given.setdefault("alpha", str(LogNormal(priors.gamma0.location, priors.gamma0.scale)))
    # `fit` gives a preset the wide priors that are the default model's own.
    return given if is_default_model else WIDE_PRIORS | given


def drop_unused_priors(
    model: ModelSettings, pilot: Pilot, problems: Problems, trials: Trials
) -> Priors:
    """Return the priors of `model`, with any inherited one that it does not use marked as unset."""
    priors = model.priors
    inherited = Priors.parse(_list_inherited_priors(pilot, model.is_default))
    keys = {
        key for key in inherited.model_fields_set if getattr(inherited, key) == getattr(priors, key)
    }
    if keys:
        keys -= {
            *resolve_model(model, problems, trials).spec.prior_names,
            *list_removed_terms(model),
        }
    return Priors.model_construct(priors.model_fields_set - keys, **dict(priors))
