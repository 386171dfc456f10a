"""Export the first trials of an adaptive experiment as a decision tree."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from seulab.errors import InputError
from seulab.inference.summary import QUANTILES
from seulab.io import files
from seulab.model.parameter_index import get_family
from seulab.planning.adaptive.builder import build_adaptive_design
from seulab.planning.adaptive.design import AdaptiveDesign
from seulab.planning.adaptive.procedure import AdaptiveState
from seulab.planning.fit_options import format_fit_command
from seulab.runtime import workers
from seulab.studies.study import Study
from seulab.versions import __version__
from seulab.workflows.adaptive import tables
from seulab.workflows.adaptive.settings import AdaptiveSettings

FORMAT, VERSION = "seulab-tree", 1
MAX_TRIAL_COUNT = 14
MAX_LEAF_COUNT = 2**MAX_TRIAL_COUNT
#: A worker builds subtrees of up to this many leaves.
_MAX_TASK_LEAF_COUNT = 256
_SIGNIFICANT_DIGITS = 3

#: A trial, as `menu` and `next`, or a leaf, as `estimates`.
type _Node = dict[str, Any]


def build_tree(
    study: Study,
    *,
    trials: int,
    target: str | Sequence[str] = (),
    seed: int = 0,
    cores: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Return every sequence of `trials` menus that the answers can lead to, in JSON types."""
    settings = AdaptiveSettings.parse({"trials": trials, "target": target, "seed": seed})
    if trials > MAX_TRIAL_COUNT:
        raise InputError(f"trials: a tree has at most {MAX_TRIAL_COUNT}, got {trials}")
    core_count = workers.get_core_count(cores)
    design = build_adaptive_design(study, settings.target, _find_max_base(trials, MAX_LEAF_COUNT))
    start = AdaptiveState.start(design, seed)
    task_depth = int(math.log(_MAX_TASK_LEAF_COUNT, design.members.shape[1]) + 1e-9)
    tasks: list[tuple[_Node, AdaptiveState]] = []

    def defer_subtree(state: AdaptiveState) -> _Node:
        if trials - state.trial_count > task_depth:
            menu = state.select_menu()
            children = (state.record_choice(menu, index) for index in range(len(menu)))
            return {"menu": menu, "next": list(map(defer_subtree, children))}
        tasks.append(({}, state))
        return tasks[-1][0]

    root = defer_subtree(start)
    if len(tasks) == 1:
        root |= _build_subtree(start, trials)
    else:
        with workers.open_pool(core_count) as pool:
            nodes = {pool.submit(_build_subtree, state, trials): node for node, state in tasks}
            for future in tqdm(as_completed(nodes), "subtrees", len(nodes), disable=not progress):
                nodes[future] |= future.result()
    alternatives = tables.tabulate_pool(design).to_dict("records")
    indices: dict[int, int] = {}
    _renumber_members(root, indices)
    return {
        "format": FORMAT,
        "format_version": VERSION,
        "seulab": __version__,
        "trials": trials,
        "seed": seed,
        "model": design.describe_model(),
        "pilot": study.pilot and study.pilot.to_record(),
        "target": design.targets,
        "fit_command": format_fit_command(tables.build_fit_options(start)),
        "quantiles": QUANTILES,
        "prior": _summarize_state(start),
        "alternatives": [
            {key: value for key, value in alternatives[index].items() if pd.notna(value)}
            for index in indices
        ],
        "root": root,
    }


def write_tree(path: Path, tree: dict[str, Any]) -> None:
    """Write `tree` atomically, as JSON without spaces."""
    files.write_text(path, json.dumps(tree, separators=(",", ":"), allow_nan=False) + "\n")


def _find_max_base(exponent: int, limit: int) -> int:
    """Return the largest integer whose power `exponent` is at most `limit`."""
    return int(limit ** (1 / exponent) + 1e-9)


def _build_subtree(state: AdaptiveState, trial_count: int) -> _Node:
    if state.trial_count == trial_count:
        return {"estimates": _summarize_state(state)}
    menu = state.select_menu()
    # After the last choice, moving the particles would cost more than it adds.
    advance = state.add_choice if state.trial_count + 1 == trial_count else state.record_choice
    children = (advance(menu, index) for index in range(len(menu)))
    return {"menu": menu, "next": [_build_subtree(child, trial_count) for child in children]}


def _summarize_state(state: AdaptiveState) -> dict[str, list[float]]:
    names = state.design.posterior_spec.parameter_index.names
    rows = _list_reported_rows(state.design)
    quantiles = np.quantile(state.particle_draws[rows], QUANTILES, axis=1).T
    return {
        names[row]: [float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for value in values]
        for row, values in zip(rows, quantiles, strict=True)
    }


def _list_reported_rows(design: AdaptiveDesign) -> list[int]:
    """Return the rows of the targets and of all free parameters of value, except beta's."""
    families = {*design.targets, *design.default_targets} - {"beta"}
    names = design.posterior_spec.parameter_index.names
    return [row for row, name in enumerate(names) if get_family(name) in families]


def _renumber_members(node: _Node, indices: dict[int, int]) -> None:
    """Replace pool indices by indices among the alternatives that occur, which `indices` gets."""
    if "menu" in node:
        node["menu"] = [indices.setdefault(member, len(indices)) for member in node["menu"]]
        for child in node["next"]:
            _renumber_members(child, indices)
