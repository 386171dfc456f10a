"""HMC gives the correct posterior for studies at the limits of the valid settings."""

import cases
import numpy as np
import pytest
from cases import UNCERTAIN
from posteriors import assert_is_posterior

from seulab.inference.protocol import Dataset
from seulab.inference.retries import fit_datasets
from seulab.model.priors import WIDE_PRIORS
from seulab.model.samplers import build_sampler
from seulab.studies.simulation import simulate_replicates

LARGE_FEATURES = np.random.default_rng(4).normal(0, 2000, (6, 2)).tolist()
#: Each case's changes to the study, and the function that chooses from a menu's probabilities.
EDGE_CASES = {
    "one problem": ({"design": UNCERTAIN | {"M": 1}}, np.argmax),
    "alternatives never offered": ({"design": UNCERTAIN | {"R": 40}}, np.argmax),
    "always the best": ({}, np.argmax),
    "always the best, wide prior": ({"priors": {"alpha": WIDE_PRIORS["alpha"]}}, np.argmax),
    "always the worst": ({}, np.argmin),
    "concentration 0.1": ({"priors": {"delta_concentration": 0.1}}, np.argmax),
    "concentration 1000": ({"priors": {"delta_concentration": 1000}}, np.argmax),
    "alpha near 1000": (
        {"priors": {"alpha": "lognormal(6.9, 0.3)"}, "design": UNCERTAIN | {"M": 3}},
        np.argmax,
    ),
    "features in the thousands": ({"design": UNCERTAIN | {"features": LARGE_FEATURES}}, np.argmax),
}


@pytest.mark.parametrize(("changes", "choose_index"), EDGE_CASES.values(), ids=EDGE_CASES)
def test_hmc_matches_importance_sampling_in_an_edge_case(changes, choose_index):
    study = cases.build_study(**changes)
    probabilities = next(simulate_replicates(study, [1])).probabilities
    chosen = np.array([*map(choose_index, np.split(probabilities, study.design.starts[1:]))])
    dataset = Dataset(study.posterior_spec.count_choices(chosen), study.seed, 1)
    sampler = build_sampler("jax", study.posterior_spec, study, single_fit_cores=1)
    ((_, fit),) = fit_datasets(sampler, [dataset], study.parameter_index)
    assert fit.status == "ok", fit.reason
    assert_is_posterior(study, chosen, fit.draws)
