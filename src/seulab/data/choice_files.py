"""The stored format of `ChoiceData`: a compressed `.npz` archive, which holds no pickled object.

Numbers are arrays, and all text is in the JSON object `labels`. The stored names are written out
here, so renaming a Python field changes no file. `docs/formats.md` lists them.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seulab.data.choice_data import ChoiceData
from seulab.data.factors import Factor, PredictorTerm
from seulab.data.problems import Problems
from seulab.data.trials import POSITION


def write_choice_data(path: Path, data: ChoiceData) -> None:
    """Write `data`, whose features must be in their original units, to `path`."""
    assert data.feature_scaling is None
    problems = data.problems
    problem_name_indices, problem_names = pd.factorize(data.problem_names, use_na_sentinel=False)
    labels = {
        "alternatives": list(data.alternative_names),
        "features": data.feature_names,
        "feature_levels": data.feature_levels,
        "alternative_ids": data.slot_alternatives.levels if data.slot_alternatives else None,
        "consequences": data.consequence_names,
        "problems": list(problem_names),
        "cells": problems.cell_names,
        "predictors": problems.predictor_terms,
        "predictor_scales": data.predictor_scales,
        "cell_factors": _list_levels(problems.factors),
        "factors": _list_levels(data.factors.values()),
        "covariates": list(data.covariates),
        "positions": data.position.levels if data.position else None,
        "notes": data.notes,
        "n_unanswered": int(data.unanswered_count),
    }
    arrays = {
        "labels": np.frombuffer(json.dumps(labels).encode(), np.uint8),
        "features": problems.features,
        "lotteries": problems.lotteries,
        "amounts": problems.amounts,
        "ambiguity": problems.ambiguity,
        "members": problems.members,
        "menu_sizes": problems.sizes,
        "cell": problems.cell,
        "predictors": problems.predictors,
        "cell_factors": np.array([factor.indices for factor in problems.factors], int),
        "chosen": data.chosen,
        "problem": problem_name_indices,
        "factors": np.array([factor.indices for factor in data.factors.values()], int),
        "covariates": np.array([*data.covariates.values()], float),
        "position": data.position.indices if data.position else None,
        "table_rows": data.table_rows,
        "alternative": data.slot_alternatives.indices if data.slot_alternatives else None,
    }
    with path.open("wb") as file:
        np.savez_compressed(
            file,
            allow_pickle=False,
            **{name: _narrow_dtype(array) for name, array in arrays.items() if array is not None},
        )


def read_choice_data(path: Path) -> ChoiceData:
    """Read a file of `write_choice_data`, whose checksum the caller has validated."""
    with np.load(path, allow_pickle=False) as archive:
        labels = json.loads(archive["labels"].tobytes())
        arrays = {name: _widen_dtype(archive[name]) for name in archive if name != "labels"}
    problems = Problems(
        features=arrays["features"],
        lotteries=arrays["lotteries"],
        members=arrays["members"],
        sizes=arrays["menu_sizes"],
        cell=arrays["cell"],
        predictors=arrays["predictors"],
        predictor_terms=tuple(PredictorTerm(*term) for term in labels["predictors"]),
        cell_names=tuple(labels["cells"]),
        factors=_build_factors(labels["cell_factors"], arrays["cell_factors"]),
        amounts=arrays.get("amounts"),
        ambiguity=arrays.get("ambiguity"),
    )
    positions, ids = labels["positions"], labels["alternative_ids"]
    return ChoiceData(
        problems,
        chosen=arrays["chosen"],
        alternative_names=np.array(labels["alternatives"], object),
        feature_names=tuple(labels["features"]),
        problem_names=pd.Series(np.array(labels["problems"], object)[arrays["problem"]], dtype=str),
        factors={f.name: f for f in _build_factors(labels["factors"], arrays["factors"])},
        covariates=dict(zip(labels["covariates"], arrays["covariates"], strict=True)),
        position=Factor(POSITION, tuple(positions), arrays["position"]) if positions else None,
        predictor_scales=labels["predictor_scales"],
        notes=tuple(labels["notes"]),
        unanswered_count=labels["n_unanswered"],
        consequence_names=tuple(labels["consequences"]),
        table_rows=arrays.get("table_rows"),
        feature_levels={name: tuple(levels) for name, levels in labels["feature_levels"].items()},
        slot_alternatives=Factor("alternative", tuple(ids), arrays["alternative"]) if ids else None,
    )


def _list_levels(factors: Iterable[Factor]) -> list[dict[str, Any]]:
    return [{"name": factor.name, "levels": factor.levels} for factor in factors]


def _build_factors(entries: Iterable[Mapping[str, Any]], indices: np.ndarray) -> tuple[Factor, ...]:
    return tuple(
        Factor(entry["name"], tuple(entry["levels"]), row)
        for entry, row in zip(entries, indices, strict=True)
    )


def _narrow_dtype(array: np.ndarray) -> np.ndarray:
    """Store indices in 32 bits, which hold `MAX_SLOTS` and compress in half the time."""
    return array.astype(np.int32) if array.dtype.kind == "i" else array


def _widen_dtype(array: np.ndarray) -> np.ndarray:
    return array.astype(np.int64) if array.dtype.kind == "i" else array
