"""Fit many tables of one design, which differ only in their column `chosen`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from seulab.inference.protocol import Dataset
from seulab.model.builder import DataModel, FitSettings
lazy from seulab.inference.retries import Fit, fit_datasets
lazy from seulab.model.samplers import build_sampler

#: The replicates in a checkpoint: a multiple of the sampler's batch size, so that none is padded.
CHUNK_SIZE = 112


def replace_choices(data_model: DataModel, table: pd.DataFrame) -> DataModel:
    """Return `data_model` with the choices of `table`, without the cost of reading that."""
    data = data_model.data
    assert data.table_rows is not None
    is_chosen = table["chosen"].to_numpy()[data.table_rows - data.table_rows.min()]
    chosen = np.flatnonzero(is_chosen) - data.problems.starts
    return data_model._replace(data=replace(data, chosen=chosen))


def fit_tables(
    data_model: DataModel, settings: FitSettings, tables: Iterable[tuple[int, pd.DataFrame]]
) -> Iterator[tuple[int, DataModel, Fit]]:
    """Yield each replicate's number, data and fit, in order of completion.

    `tables` are the numbered replicates. They share the posterior of `data_model`, which was built
    from any one of them, and so are sampled in batches.
    """
    posterior_spec = data_model.posterior_spec
    data_models = {number: replace_choices(data_model, table) for number, table in tables}
    datasets = [
        Dataset(posterior_spec.count_choices(replicate.data.chosen), settings.seed, number)
        for number, replicate in data_models.items()
    ]
    sampler = build_sampler(settings.engine, posterior_spec, settings)
    fits = fit_datasets(sampler, datasets, posterior_spec.parameter_index, settings.max_attempts)
    for dataset, fit in fits:
        yield dataset.number, data_models[dataset.number], fit
