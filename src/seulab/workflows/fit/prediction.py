"""Predict a fit's choice probabilities on a table of new menus."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray, IntArray
from seulab.data.choice_data import ChoiceData
from seulab.data.factors import ID_FACTORS, quote_name
from seulab.data.readers.paths import PATH_SOURCE_TYPES, PathSource, expand_paths
from seulab.data.readers.raw_table import MissingTableError
from seulab.data.readers.wide_mapping import WideMapping
from seulab.data.trials import TRIAL
from seulab.errors import InputError, prefix_errors
from seulab.io.manifests import READER_OPTIONS_KEY
from seulab.model.builder import DataModel, FitSettings
from seulab.model.menu_prediction import iterate_chunks
from seulab.model.new_menus import (
    NewMenus,
    convert_menus,
    find_new_subjects,
    list_required_variables,
    repeat_for_conditions,
)
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.stored_fit import read_fit_settings
from seulab.model.table_reading import read_model_menus
from seulab.runtime import workers
from seulab.runtime.worker_process import import_modules
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.estimates import compute_intervals
from seulab.workflows.fit.startup import PREDICTION_MODULES
from seulab.workflows.fit.stored_model import load_data_model
from seulab.workflows.fit.transfer import stack_draws

#: The fit's other reader options concern its own files and rows.
_REUSED_OPTIONS = "features", "probabilities", "amounts", "columns", "wide", "outside_option"
#: Each thread holds one chunk's draws, so this bounds the memory.
_MAX_THREAD_COUNT = 2


def predict_choices(
    result: FitContents, source: pd.DataFrame | PathSource, layout: Mapping[str, Any]
) -> pd.DataFrame:
    """Return the table of `FitResult.predict`. `layout` has reader options to override."""
    fitted = load_data_model(result)
    table = _read_menus(result, fitted, source, layout)
    if table.table_rows is None:  # Plain Stan data have no rows, so their slots are numbered.
        table = replace(table, table_rows=np.arange(len(table.problems.members)) + 1)
    with prefix_errors(source if isinstance(source, str | Path) else None):
        data = repeat_for_conditions(fitted, table)
        menus = convert_menus(fitted, data)
    thread_count = min(workers.get_core_count(), _MAX_THREAD_COUNT)
    with workers.open_pool(1, workers.JaxConfig(thread_count=thread_count)) as pool:
        path = pool.create_temporary_path(".npy")
        np.save(path, stack_draws(result, fitted.posterior_spec))
        arguments = fitted.posterior_spec, menus, path, result.record["seed"], result.level
        estimates = pool.submit(_summarize_probabilities, *arguments, thread_count).result()
        path.unlink()
    return _label_slots(fitted, data, estimates, is_repeated=data is not table)


def _read_menus(
    result: FitContents,
    fitted: DataModel,
    source: pd.DataFrame | PathSource,
    layout: Mapping[str, Any],
) -> ChoiceData:
    """Read `source` as the fitted table was read, or else as a long table with standard names."""
    if isinstance(source, PATH_SOURCE_TYPES):  # An iterator could be read only once.
        source = expand_paths(source)
    stored = result.record.get(READER_OPTIONS_KEY, {})
    variables = " + ".join(map(quote_name, list_required_variables(fitted)))
    common = read_fit_settings(result.record).model_dump(include={"model", "exclude"})
    common["formula"] = [f"alpha ~ {variables}"] if variables else []
    if fitted.posterior_spec.D and fitted.data.problems.amounts is None:
        common["consequences"] = fitted.data.problems.K

    def read_table(options: Mapping[str, Any]) -> ChoiceData:
        inherited, given = options.get("columns", {}), dict(layout.get("columns", {}))
        settings = FitSettings.parse({**common, **options, **layout, "columns": inherited | given})
        optional_roles = inherited.keys() - given.keys() - {"problem"}
        return read_model_menus(source, settings, result.data, optional_roles)

    options = {key: stored[key] for key in _REUSED_OPTIONS if key in stored}
    ids = {k: v for k, v in options.get("columns", {}).items() if k in (*ID_FACTORS, TRIAL)}
    if "wide" in layout:  # The other options describe a long table.
        return read_table({"columns": ids})
    try:
        return read_table(options)
    except InputError as error:
        if "wide" not in stored:
            raise
        try:
            return read_table({"columns": ids} | _convert_to_long_options(stored["wide"]))
        except InputError as long_error:
            raise _select_layout_error(error, long_error) from None


def _select_layout_error(wide_error: InputError, long_error: InputError) -> InputError:
    """Return the error of the layout whose header the table has, or else one with both causes."""
    errors = [e for e in (wide_error, long_error) if not isinstance(e, MissingTableError)]
    if len(errors) == 1:
        return errors[0]
    if str(wide_error) == str(long_error):
        return wide_error
    return InputError(
        f"the table suits neither layout. With the fit's wide mapping: {wide_error}. "
        f"As a long table: {long_error}"
    )


def _convert_to_long_options(wide: dict[str, Any]) -> dict[str, Any]:
    """Return the options for a long table with the features and outside option of a mapping."""
    alternatives = WideMapping.read(wide).alternatives
    return {
        "features": [*dict.fromkeys(name for a in alternatives.values() for name in a.features)],
        "outside_option": next((k for k, a in alternatives.items() if a.outside_option), None),
    }


def _summarize_probabilities(
    posterior_spec: PosteriorSpec,
    menus: NewMenus,
    draws_path: Path,
    seed: int,
    level: float,
    thread_count: int,
) -> pd.DataFrame:
    """Return a row per slot, with the mean and quantiles of its probability."""

    def summarize_chunk(chunk: tuple[Callable[[], FloatArray], IntArray]) -> pd.DataFrame:
        evaluate, rows = chunk
        probabilities = evaluate()
        columns = {"probability": probabilities.mean(axis=1, dtype=float)}
        return pd.DataFrame(columns | compute_intervals(probabilities, level=level)).iloc[rows]

    import_modules(PREDICTION_MODULES)  # Two threads can deadlock on a library's circular imports.
    draws = np.load(draws_path)
    chunks = iterate_chunks(posterior_spec, menus, draws.reshape(len(draws), -1), seed)
    with ThreadPoolExecutor(thread_count) as executor:
        tables = executor.map(summarize_chunk, chunks, buffersize=2 * thread_count)
        return pd.concat(tables, ignore_index=True)


def _label_slots(
    fitted: DataModel, data: ChoiceData, estimates: pd.DataFrame, *, is_repeated: bool
) -> pd.DataFrame:
    """Put each slot's ids before its `estimates`, and restore the order of the table's rows.

    If the table `is_repeated` for each condition, those copies follow one another.
    """
    problems, alternatives = data.problems, data.slot_alternatives
    table = data.problem_ids.iloc[problems.slot_problem].reset_index(drop=True)
    labels = alternatives.labels if alternatives else data.alternative_names[problems.members]
    table["alternative"] = pd.array(labels, str)
    if data.position:
        table["position"] = pd.array(data.position.labels, str)
    table["row"] = data.table_rows
    if (is_new := find_new_subjects(fitted, data)) is not None:
        table["is_new_subject"] = is_new[problems.slot_problem]
    assert data.table_rows is not None
    keys = [*([alternatives.indices] if alternatives else []), data.table_rows]
    if is_repeated:
        keys.append(data.condition.indices[problems.slot_problem])
    order = np.lexsort(keys)
    return pd.concat([table, estimates], axis=1).iloc[order].reset_index(drop=True)
