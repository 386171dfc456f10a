"""Fixed-seed outputs, each stored under the version number that guards it.

After incrementing a number in `seulab.versions`, run this file to store the new outputs. It never
replaces an existing file. The `stan` engine's density is held equal to these by `test_density`.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import oracle
import pytest
from cases import build_study
from known_curves import KnownCurve

from seulab import versions
from seulab.inference.dtypes import cast_tree
from seulab.inference.protocol import Draws, Position
from seulab.model.centring import Centring
from seulab.model.log_density import build_model_data, build_parameterization, compute_log_density
from seulab.pipeline.agreement_tables import build_agreement_tables
from seulab.pipeline.recovery_tables import build_recovery_tables
from seulab.planning.experiment import Experiment
from seulab.planning.optimization import optimize_design
from seulab.planning.search import find_sample_size
from seulab.planning.targets import Target
from seulab.studies.fitting import fit_replicates
from seulab.studies.information import tabulate_information
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.posterior_draws import tabulate_posterior_draws
from seulab.studies.prior_predictive import tabulate_prior_predictive
from seulab.studies.simulation import simulate_replicates
from seulab.studies.study_file import PipelineSettings
from seulab.workflows.fit.cross_validation import CrossValidation
from seulab.workflows.recover.model_fitting import score_replicates
from seulab.workflows.recover.model_tables import tabulate_model_recovery

DIRECTORY = Path(__file__).parent / "reference_outputs"
#: Between them, these have every parameter.
MODELS = ("m_03", "m_2", "m_3", "h_m01", "h_m02", "unordered")


def compute_simulation():
    outputs = {}
    for case in MODELS:
        settings = build_study(case)
        (replicate,) = simulate_replicates(settings, [7])
        truth = dict(
            zip(
                settings.parameter_index.names,
                settings.parameter_index.stack(replicate.truth)[:, 0],
                strict=True,
            )
        )
        outputs[case] = {"truth": truth, "chosen": replicate.chosen}
    return outputs


def compute_log_densities():
    outputs = {}
    for case in MODELS:
        model, rng = build_study(case).posterior_spec, np.random.default_rng(0)
        space = build_parameterization(model)
        position = Position(*(rng.normal(size=(*shape, 4)) for shape in space.shapes))
        if model.spec.has_omega:  # The reference's coordinates have alpha last.
            parts = space.split(position)
            omega = parts["omega" if "omega" in parts else "kappa"]
            omega[...], parts["alpha"][...] = position.global_[-2:, None].copy()
        counts = model.count_choices(np.zeros_like(model.problems.sizes))[..., None] * 1.0
        zeros = np.zeros((len(position.local), space.get_block_sizes()[1].get("effects", 0), 1))
        arguments = cast_tree(
            (position, counts, Centring(zeros, zeros), build_model_data(model)), float
        )
        with jax.enable_x64(True):
            density = np.asarray(
                jax.jit(compute_log_density, static_argnums=0)(space, *arguments).density
            )
        outputs[case] = density[1:] - density[0]  # A constant does not change the posterior.
    return outputs


def build_prior_engine(settings, seed=0):
    """Return an engine whose draws are fixed, so that what is made of them is exact."""

    def sample(datasets, attempt):
        for dataset in datasets:
            rng = np.random.default_rng([seed, dataset.number])
            values = oracle.draw_prior(settings, 4000, rng)
            values["log_lik"] = rng.normal(-10, 2, 4000)
            yield dataset, Draws(values, np.zeros((4, 1000), bool), 0.0)

    return SimpleNamespace(attempts=1, sample=sample)


def score_prior_draws(case, seed=0):
    return fit_replicates(
        build_study(case), range(1, 4), build_prior_engine(build_study(case), seed)
    )


def compute_scoring():
    columns = score_prior_draws("all risky")._asdict()
    return {name: columns[name] for name in columns.keys() - {"sampler", "pareto_k"}}


def compute_recovery():
    options = PipelineSettings(keep=("delta",))
    return {
        case: build_recovery_tables(build_study(case), options, [score_prior_draws(case)])
        for case in ("all risky", "no predictors")
    }


def compute_agreement():
    fits = [score_prior_draws("all risky", seed) for seed in (0, 1)]
    tables, facts = build_agreement_tables(build_study("all risky"), *fits)
    return tables["rows.parquet"], np.flatnonzero(tables["ranks.parquet"]["count"]), facts


def compute_posterior_draws():
    settings = build_study(replicates=2)
    engine = build_prior_engine(settings)
    with mock.patch("seulab.studies.fitting.build_sampler", return_value=engine):
        columns = tabulate_posterior_draws(settings, ["alpha", "delta"])
    return {name: column[::250] for name, column in columns.items()}


def compute_model_recovery():
    design = {"N": 6, "K": 3, "S": 5}
    comparison = ModelComparison.parse({"model": "m_1", "design": design, "compare": "m_3"})
    engines = [build_prior_engine(study) for study in comparison.studies.values()]
    with (
        mock.patch("seulab.workflows.recover.model_fitting.build_sampler", side_effect=engines),
        mock.patch.object(CrossValidation, "refit_units", lambda _self, _spec, score: score),
    ):
        scores = score_replicates(comparison, range(1, 4))
    return tabulate_model_recovery(list(comparison.studies), scores)


def compute_optimization():
    design = {"N": 6, "lotteries": np.random.default_rng(0).dirichlet([1] * 3, 8)}
    return optimize_design(build_study("m_1", design=design), "delta").menus


def compute_plan():
    outputs = {}
    for name, case, target in (
        ("width", "m_1", Target(parameter="delta", width=0.2)),
        ("ratio", "m_1", Target(ratio=2)),
        ("subjects", "no predictors", Target(ratio=2, vary="subjects")),
    ):
        plan = find_sample_size(build_study(case), target, KnownCurve(target, 20), 300)
        experiment = Experiment.build(plan.study, target, plan.size)
        outputs[name] = {
            "sizes": [(point.size, point.role) for point in plan.curve],
            "generator": experiment.generator.to_settings(),
            "analysis": experiment.describe_fitted_model(),
            "designs": [
                experiment.generator.design.digest,
                experiment.posterior_spec.problems.dimensions,
            ],
        }
    return outputs


_TASKS = {
    "agreement": compute_agreement,
    "information": lambda: tabulate_information(build_study("m_1", replicates=2)),
    "model_recovery": compute_model_recovery,
    "optimization": compute_optimization,
    "plan": compute_plan,
    "posterior_draws": compute_posterior_draws,
    "prior_predictive": lambda: tabulate_prior_predictive(build_study("m_1", replicates=3)),
    "recovery": compute_recovery,
    "scoring": compute_scoring,
}
#: Each output's version number, and the function that computes it.
OUTPUTS = {
    "simulation": (versions.SIMULATION_VERSION, compute_simulation),
    "log_density": (versions.SAMPLER_VERSIONS["jax"], compute_log_densities),
    **{task: (version, _TASKS[task]) for task, version in versions.TASK_VERSIONS.items()},
}


def flatten_output(value, path=""):
    """Return a mapping from each path in nested containers to a flat list of plain values."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        items = np.ravel(value).tolist()
        return {path: [float(f"{x:.8g}") if isinstance(x, float) else x for x in items]}
    return {
        k: v
        for key, item in value.items()
        for k, v in flatten_output(item, f"{path}/{key}").items()
    }


def get_path(name):
    return DIRECTORY / f"{name}-v{OUTPUTS[name][0]}.json"


def to_approx(value):
    """Allow for rounding: processors differ, and the diagnostics sum in single precision."""
    is_real = isinstance(value, float)
    return pytest.approx(value, rel=1e-5, abs=1e-6, nan_ok=True) if is_real else value


def assert_matches_reference(name):
    expected, actual = json.loads(get_path(name).read_text()), flatten_output(OUTPUTS[name][1]())
    changed = sorted(expected.keys() ^ actual.keys()) or [
        path for path, values in expected.items() if actual[path] != [*map(to_approx, values)]
    ]
    assert not changed, f"{name} changed without a new version in seulab.versions: {changed}"


if __name__ == "__main__":
    from seulab.io import files

    for name, (_, compute) in OUTPUTS.items():
        if not get_path(name).exists():
            files.write_json(get_path(name), flatten_output(compute()))
