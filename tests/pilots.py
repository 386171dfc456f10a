"""Fits whose posterior is a known distribution, so that tests of pilots need no sampling."""

import json
from types import SimpleNamespace

import numpy as np
import xarray as xr

from seulab import StudyDesign
from seulab.model.builder import FitSettings, build_model
from seulab.model.priors import Truth
from seulab.model.simulation import build_truth_sampler, draw_parameters
from seulab.model.table_reading import read_model_choices
from seulab.planning.trials import build_trial_table
from seulab.workflows.fit.estimates import tabulate_utilities
from seulab.workflows.fit.record import build_fit_record

DRAW_COUNT = 200


def build_table(**design_keys):
    """Return a table of trials in which each menu's first member is chosen."""
    design = StudyDesign(**design_keys)
    return build_trial_table(design, 0, np.zeros_like(design.sizes))


def build_fit(table, posterior, **keywords):
    """Return what a pilot reads of a fit. `posterior` is as a study's `truth`."""
    settings = FitSettings.parse(keywords)
    data = read_model_choices(table, settings)
    data_model = build_model(data, settings)
    spec, rng = data_model.posterior_spec, np.random.default_rng(0)
    sampler = build_truth_sampler(spec, Truth.parse(posterior), 0, range(DRAW_COUNT), rng)
    values = draw_parameters(spec, sampler) | {"log_lik": np.zeros(DRAW_COUNT)}
    draws = spec.parameter_index.unstack(spec.parameter_index.stack(values))
    variables = {
        p.name: (("chain", "draw", *p.dims), np.moveaxis(draws[p.name], -1, 0)[None])
        for p in spec.parameter_index.parameters
    }
    return SimpleNamespace(
        record=json.loads(json.dumps(build_fit_record(data_model, settings) | {"status": "ok"})),
        posterior=xr.DataTree.from_dict({"posterior": xr.Dataset(variables)}),
        utilities=tabulate_utilities(spec, draws, 0.9),
        data=data,
        data_model=data_model,
        draws=draws,
    )
