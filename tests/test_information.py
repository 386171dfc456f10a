"""Fisher information, against the covariance of the oracle's score."""

import itertools

import numpy as np
import oracle
import pandas as pd
import pytest
from cases import build_study
from scipy.linalg import helmert
from scipy.special import expit, logit, polygamma, softmax

from seulab.data.readers.dispatch import read_choices
from seulab.model.builder import FitSettings, build_model
from seulab.model.distributions import Normal
from seulab.model.information import HISTORY_COUNT, build_coordinates, compute_fisher_information
from seulab.model.menu_information import MenuInformation
from seulab.model.priors import Truth
from seulab.model.simulation import draw_truths
from seulab.planning.optimization import optimize_design
from seulab.studies.information import tabulate_information
from seulab.studies.simulation import draw_study_truths

STEP_SIZE = 1e-5
LAPSE_CASES = ["m_2 + lapse", "h_m02 + lapse"]


def shift_values(settings, truth, families, shifts):
    """Return `truth` plus each column of `shifts`, which is in units of the prior SDs."""
    priors = settings.priors
    values = {name: array.repeat(shifts.shape[1], axis=-1) for name, array in truth.items()}
    alpha_shift = priors.alpha.scale * shifts[families == "log_alpha"]
    values["log_alpha"] += alpha_shift
    if settings.posterior_spec.spec.omega == "free":
        values["log_omega"] += priors.omega.scale * shifts[families == "log_omega"]
    if settings.posterior_spec.spec.omega == "proportional":
        values["log_omega"] += alpha_shift + priors.kappa.scale * shifts[families == "kappa"]
    if "lapse" in values:
        lapse_shift = priors.lapse.scale * shifts[families == "lapse"][0]
        values["lapse"] = expit(logit(values["lapse"]) + lapse_shift)
    values["beta"] += priors.beta_sd * shifts[families == "beta"].reshape(values["beta"].shape[1:])
    delta_shift = helmert(settings.design.K - 1).T @ shifts[families == "delta"]
    delta_shift *= np.sqrt(polygamma(1, priors.delta_concentration))
    for name in values.keys() & {"delta", "delta_cell"}:
        values[name] = softmax(np.log(values[name]) + delta_shift, axis=-2)
    return values


def compute_oracle_information(settings, truth):
    """Return each cell's covariance of the score, by enumerating every problem's choices."""
    design, families = settings.design, build_coordinates(settings.posterior_spec).families
    steps = STEP_SIZE * np.eye(len(families))
    values = shift_values(settings, truth, families, np.hstack([0 * steps[:, :1], steps, -steps]))
    information = np.zeros((design.cell_count, *steps.shape))
    for problem, rows in oracle.iterate_log_probabilities(settings, values):
        cell = design.cell[problem]
        scores = np.subtract(*np.split(rows[:, 1:], 2, axis=1)) / (2 * STEP_SIZE)
        information[cell] += np.cov(scores.T, aweights=np.exp(rows[:, 0]), bias=True)
    return information


@pytest.mark.parametrize("case", ["m_03", "m_3", "all risky", "two consequences", *LAPSE_CASES])
def test_fisher_information_is_the_covariance_of_the_oracle_score(case):
    settings = build_study(case)
    truth = draw_study_truths(settings, [1], settings.seed)
    actual = compute_fisher_information(settings.posterior_spec, truth)
    np.testing.assert_allclose(actual, compute_oracle_information(settings, truth), atol=1e-8)


def build_two_subject_model(**options):
    """Each subject meets two menus twice, with the positions swapped the second time."""
    table = pd.DataFrame(
        {
            "subject": np.arange(16) // 8,
            "problem": np.arange(16) // 2,
            "position": [1, 2, 1, 2, 2, 1, 2, 1] * 2,
            "load": np.repeat([0, 1, 3, 2] * 2, 2),
            "w1": [0, 1, 2, -1] * 4,
            "chosen": [1, 0] * 8,
        }
    )
    settings = FitSettings.parse({"consequences": 3} | options)
    data = read_choices(table, settings.get_reader_options(), variable_names=settings.column_names)
    return build_model(data, settings).posterior_spec


def test_information_with_every_term_is_that_of_whole_sequences_of_choices():
    posterior_spec = build_two_subject_model(formula="alpha ~ load")
    truth = Truth.parse({"gamma0": 1, "lapse": 0.1, "repeat_correlation": 0.4})
    truth, priors = draw_truths(posterior_spec, truth, 0, [1]), posterior_spec.priors
    sequences = np.array([[*s, 0, 0, 0, 0] for s in itertools.product(range(2), repeat=4)])
    slots = np.array([posterior_spec.aggregation.get_chosen_slots(s)[:4] for s in sequences])

    def compute_log_likelihoods(name, step):
        """Return the first subject's log-likelihood of each sequence."""
        values = {key: array.repeat(len(sequences), axis=-1) for key, array in truth.items()}
        key = f"{name}_cell" if f"{name}_cell" in values else name
        prior = getattr(priors, name, Normal(0, priors.alpha.scale))
        values[key] = prior.shift_values(values[key], np.array(step * prior.scale))
        log_probabilities = posterior_spec.predict(values, sequences).log_probabilities
        return np.take_along_axis(log_probabilities.T, slots, axis=1).sum(axis=1)

    names = ["log_alpha", "gamma", "position_bias", "lapse", "repeat_correlation"]
    scores = np.array(
        [
            compute_log_likelihoods(n, STEP_SIZE) - compute_log_likelihoods(n, -STEP_SIZE)
            for n in names
        ]
    ) / (2 * STEP_SIZE)
    probabilities = np.exp(compute_log_likelihoods("gamma", 0))
    expected = np.cov(scores, aweights=probabilities, bias=True)
    columns = [build_coordinates(posterior_spec).families.tolist().index(name) for name in names]
    actual = compute_fisher_information(posterior_spec, truth)[0][np.ix_(columns, columns)]
    # Averaging over each choice given its history has less variance than sampling the scores.
    products = scores[:, None] * scores
    standard_errors = np.sqrt((products**2 @ probabilities - expected**2) / HISTORY_COUNT)
    assert (abs(actual - expected) < 4 * standard_errors).all()
    assert expected[-1, -1] > 4 * standard_errors[-1, -1]


def test_fixed_parameters_have_no_columns():
    posterior_spec = build_two_subject_model(priors={"alpha": 3, "lapse": 0.1, "delta": "0.3,0.7"})
    families = set(build_coordinates(posterior_spec).families)
    assert families == {"position_bias", "repeat_correlation", "beta"}


def test_lapses_reduce_the_information_on_alpha():
    def compute_information(**changes):
        settings = build_study("m_2", **changes)
        families = build_coordinates(settings.posterior_spec).families
        truth = draw_study_truths(settings, [1], settings.seed)
        information = compute_fisher_information(settings.posterior_spec, truth)[0]
        assert np.isfinite(information).all()
        return dict(zip(families, np.diag(information), strict=True))

    softmax_information = compute_information()["log_alpha"]
    without_lapses, with_lapses = (
        compute_information(include=["lapse"], truth={"lapse": rate}) for rate in (0, 0.2)
    )
    assert without_lapses["log_alpha"] == pytest.approx(softmax_information)
    assert with_lapses["log_alpha"] < 0.8 * softmax_information
    assert with_lapses["lapse"] > 0


def test_information_table_has_the_eigenvalues_of_the_lapse_model():
    settings = build_study("m_2 + lapse", replicates=1)
    truth = draw_study_truths(settings, [1], settings.seed)
    expected = np.linalg.eigvalsh(compute_oracle_information(settings, truth)[0])[::-1]
    table = tabulate_information(settings)
    actual = [column[0] for name, column in table.items() if name.startswith("eigenvalue")]
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("case", ["m_3", "m_2 + lapse"])
def test_menu_information_sums_to_the_design_information(case):
    settings = build_study(case)
    posterior_spec, menus = settings.posterior_spec, settings.posterior_spec.aggregation.menus
    information = MenuInformation(posterior_spec, draw_study_truths(settings, [1, 2], 0))
    actual = sum(
        count * information.compute_matrix(menu.tolist())
        for count, menu in zip(
            menus.repeats, np.split(menus.slot_option, menus.starts[1:]), strict=True
        )
    )
    expected = [
        compute_fisher_information(posterior_spec, draw_study_truths(settings, [number], 0))[0]
        for number in (1, 2)
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("case", ["m_3", "m_2 + lapse"])
@pytest.mark.parametrize("partial_menu", [[0], [7, 0, 3]])
def test_candidate_traces_match_the_information_matrices(case, partial_menu):
    settings, candidates = build_study(case), np.array([1, 4, 8])
    information = MenuInformation(settings.posterior_spec, draw_study_truths(settings, [1, 2], 0))
    projection = np.random.default_rng(0).standard_normal((2, information.coordinates.size, 3))
    (actual,) = information.compute_traces(
        [information.jacobian @ projection], partial_menu, candidates, 5
    )
    matrices = np.array([information.compute_matrix([*partial_menu, c]) for c in candidates])
    expected = 5 * np.linalg.trace(projection.mT @ matrices @ projection).T
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_design_optimized_with_lapses_is_more_informative_under_lapses():
    lotteries = np.random.default_rng(0).dirichlet([0.5] * 3, 20)
    settings = {
        "design": {"N": 24, "lotteries": lotteries, "max_alts_per_problem": 3},
        "priors": {"alpha": "lognormal(2.5, 0.5)"},
    }
    lapse_settings = settings | {
        "include": ["lapse"],
        "priors": settings["priors"] | {"lapse": "logit-normal(-1, 1)"},
    }

    def compute_log_variances(search_settings):
        design = optimize_design(build_study("m_1", **search_settings), "alpha")
        optimized = build_study("m_1", **lapse_settings | {"design": design})
        truths = (draw_study_truths(optimized, [number], 0) for number in range(2000))
        matrices = np.array(
            [compute_fisher_information(optimized.posterior_spec, truth)[0] for truth in truths]
        )
        return np.log(np.linalg.inv(np.eye(matrices.shape[1]) + matrices)[:, 0, 0])

    gains = compute_log_variances(settings) - compute_log_variances(lapse_settings)
    assert gains.mean() > 4 * gains.std() / np.sqrt(len(gains))
