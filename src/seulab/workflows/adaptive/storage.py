"""The stored format of an adaptive experiment. Indices in the file count from 1.

It holds the candidates and the trials, but no particles: loading replays the choices.
"""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from seulab.data.lotteries import LotteryPool
from seulab.errors import InputError, prefix_errors
from seulab.io import files, manifests
from seulab.model.model_settings import ModelSettings
from seulab.planning.adaptive.design import AdaptiveDesign
from seulab.planning.adaptive.population import PopulationPrior
from seulab.planning.adaptive.procedure import AdaptiveState
from seulab.planning.candidates import build_problems
from seulab.settings import Schema
from seulab.versions import __version__
from seulab.workflows.adaptive.settings import AdaptiveSettings

FORMAT, VERSION = "seulab-adaptive", 1

_Rows = list[list[Annotated[float, Field(allow_inf_nan=False)]]]
_Number = Annotated[int, Field(ge=1, lt=2**31)]


class _StoredExperiment(Schema):
    settings: dict[str, Any] = Field(alias="settings")
    model: dict[str, Any] = Field(alias="model")
    consequence_count: _Number = Field(alias="K")
    features: _Rows = Field(alias="features")
    feature_names: tuple[str, ...] = Field(alias="feature_names")
    alternative_names: tuple[str, ...] = Field((), alias="alternative_names")
    model_features: _Rows = Field(alias="model_features")
    lotteries: _Rows = Field(alias="lotteries")
    amounts: _Rows | None = Field(alias="amounts")
    ambiguity: list[float] | None = Field(alias="ambiguity")
    candidates: list[list[_Number]] = Field(alias="candidates", min_length=1)
    prior_quantiles: _Rows | None = Field(alias="prior_quantiles")
    prior_factor: _Rows | None = Field(alias="prior_factor")
    menus: list[list[_Number]] = Field(alias="menus")
    chosen: list[_Number] = Field(alias="chosen")


class StoredRun(NamedTuple):
    """What an experiment continues from."""

    settings: AdaptiveSettings
    state: AdaptiveState
    #: A menu that was selected and has no choice yet.
    pending_menu: list[int] | None


def write_run(path: Path, run: StoredRun, *, overwrite: bool) -> None:
    """Replace `path` atomically. Without `overwrite`, raise `InputError` if that loses data."""
    state, design = run.state, run.state.design
    candidates, population = design.candidates, design.population
    menus = [row[row >= 0].tolist() for row in state.menus.members]
    menus += [run.pending_menu] if run.pending_menu else []
    arrays = {
        "features": candidates.features,
        "model_features": design.features,
        "lotteries": candidates.lotteries,
        "amounts": candidates.amounts,
        "ambiguity": candidates.ambiguity,
        "prior_quantiles": population.quantiles if population else None,
        "prior_factor": population.correlation_factor if population else None,
    }
    content = {
        "format": FORMAT,
        "format_version": VERSION,
        "seulab": __version__,
        "settings": run.settings.model_dump(mode="json"),
        "model": design.describe_model(),
        "menus": [[member + 1 for member in menu] for menu in menus],
        "chosen": (state.chosen + 1).tolist(),
        "candidates": [[member + 1 for member in menu] for menu in design.candidate_indices],
        "K": candidates.K,
        "feature_names": design.feature_names,
        "alternative_names": design.alternative_names,
        **{key: None if array is None else array.tolist() for key, array in arrays.items()},
    }
    if not overwrite and path.exists() and path.stat().st_size and not _is_continued(path, content):
        raise InputError(
            f"{path} exists and is not an earlier state of this experiment; continue it with "
            "AdaptiveExperiment.load, name a new file, or pass overwrite=True"
        )
    files.write_json(path, content)


def _is_continued(path: Path, content: dict[str, Any]) -> bool:
    """Return whether `content` has the seed and candidates of `path`, and all of its choices."""
    try:
        stored = _StoredExperiment.parse(files.read_json(path))
    except InputError:
        return False
    count = len(stored.chosen)
    return (
        stored.settings.get("seed") == content["settings"]["seed"]
        and stored.candidates == content["candidates"]
        and stored.menus[:count] == content["menus"][:count]
        and stored.chosen == content["chosen"][:count]
    )


def read_run(path: Path) -> StoredRun:
    """Read what `write_run` wrote, or raise `InputError`."""
    with prefix_errors(path):
        manifests.validate_version(content := files.read_json(path), FORMAT, VERSION)
        stored = _StoredExperiment.parse(content)
        settings = AdaptiveSettings.parse(stored.settings)
        state = AdaptiveState.start(_restore_design(stored, settings), settings.seed)
        menus = [[number - 1 for number in menu] for menu in stored.menus]
        if len(menus) - len(stored.chosen) not in (0, 1):
            raise InputError(f"chosen has {len(stored.chosen)} entries for {len(menus)} menus")
        for number, menu in enumerate(menus, 1):
            if tuple(sorted(menu)) not in state.design.candidate_indices:
                raise InputError(f"menus[{number}] is not among the candidates")
        for number, (menu, position) in enumerate(zip(menus, stored.chosen, strict=False), 1):
            if position > len(menu):
                raise InputError(f"chosen[{number}] is {position}, but its menu has {len(menu)}")
            state = state.record_choice(menu, position - 1)
        return StoredRun(settings, state, menus[-1] if len(menus) > state.trial_count else None)


def _restore_design(stored: _StoredExperiment, settings: AdaptiveSettings) -> AdaptiveDesign:
    pool = LotteryPool(
        _to_matrix("lotteries", stored.lotteries, stored.consequence_count),
        None if stored.amounts is None else _to_matrix("amounts", stored.amounts),
        None if stored.ambiguity is None else np.array(stored.ambiguity),
    )
    menus = [[number - 1 for number in menu] for menu in stored.candidates]
    if len({tuple(sorted(menu)) for menu in menus}) < len(menus):
        raise InputError("candidates: a menu is listed twice")
    if len(stored.features) != len(stored.model_features):
        raise InputError("model_features: expected a row for each row of features")
    if len(stored.alternative_names) not in (0, len(stored.features) + len(stored.lotteries)):
        raise InputError("alternative_names: expected one for each row of features and lotteries")
    population = None
    if stored.prior_quantiles is not None:
        population = PopulationPrior(
            _to_matrix("prior_quantiles", stored.prior_quantiles),
            _to_matrix("prior_factor", stored.prior_factor or []),
        )
    design = AdaptiveDesign(
        ModelSettings.parse(stored.model),
        build_problems(_to_matrix("features", stored.features), pool, menus),
        _to_matrix("model_features", stored.model_features),
        stored.feature_names,
        stored.alternative_names,
        settings.target,
        population,
    )
    if population:
        population.validate_dimension(len(design.coordinates.families))
    return design


def _to_matrix(key: str, rows: list[list[float]], default_column_count: int = 0) -> np.ndarray:
    if len(set(map(len, rows))) > 1:
        raise InputError(f"{key}: the rows should have equal lengths")
    return np.array(rows, float) if rows else np.zeros((0, default_column_count))
