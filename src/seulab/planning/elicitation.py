"""Elicit a prior on alpha from a range for the probability of choosing a best alternative."""

import numpy as np
lazy from scipy.optimize import brentq

from seulab.data.slot_layout import SlotLayout
from seulab.diagnostics import best_choices
from seulab.errors import InputError
from seulab.formatting import Z90
from seulab.model.distributions import LogNormal
from seulab.studies.study import Study
lazy from seulab.model.prediction import compute_prediction
lazy from seulab.studies.simulation import draw_study_truths

#: The bounds on the number of draws of beliefs and utilities in the average.
_MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 20, 400
#: Within those bounds, draws x menu slots stays near this size.
_TARGET_SIZE = 2_000_000
#: The interval of log alpha in which the root finder searches.
_LOG_ALPHA_BRACKET = (-7.0, 10.0)


def elicit_sensitivity_priors(study: Study, low: float, high: float) -> dict[str, str]:
    """Return the priors on sensitivity that the model of `study` takes, by key, in a worker."""
    prior = _elicit_alpha_prior(study, low, high)
    if study.spec.hierarchical:
        return {"gamma0": str(prior.log)}
    return {name: str(prior) for name in ("alpha", "omega") if name in study.spec.prior_names}


def _elicit_alpha_prior(study: Study, low: float, high: float) -> LogNormal:
    """Return the lognormal whose 5% and 95% quantiles give P(best) of `low` and `high`.

    P(best) is the mean over the design's menus, and over beliefs and utilities drawn as the
    study's truths are.
    """
    menus = study.generator.aggregation.menus
    layout = SlotLayout(np.bincount(menus.slot_menu))
    draw_count = np.clip(_TARGET_SIZE // len(menus.slot_option), _MIN_DRAW_COUNT, _MAX_DRAW_COUNT)
    truths = draw_study_truths(study, range(1, draw_count + 1), study.seed)

    def compute_best_probability(log_alpha: float) -> float:
        sensitivities = {
            name: np.full_like(truths[name], log_alpha)
            for name in truths.keys() & {"log_alpha", "log_omega"}
        }
        prediction = compute_prediction(study.truth_spec, truths | sensitivities, menus)
        is_best = best_choices.find_best_slots(layout.arrange_slots(prediction.slot_eta), layout)
        by_menu, _ = best_choices.compute_best_choice_probabilities(
            np.exp(layout.arrange_slots(prediction.log_probabilities)), is_best, layout
        )
        return float(np.average(by_menu.mean(axis=0), weights=menus.repeats))

    def solve_log_alpha(probability: float) -> float:
        return brentq(
            lambda log_alpha: compute_best_probability(log_alpha) - probability,
            *_LOG_ALPHA_BRACKET,
            xtol=1e-3,
        )

    chance, maximum = map(compute_best_probability, _LOG_ALPHA_BRACKET)
    if not chance < low < high < maximum:
        raise InputError(
            f"on this design the probability of a best choice is between {chance:.1%} (chance) and "
            f"{maximum:.1%}; low and high must increase within that range, got {low:g} and {high:g}"
        )
    q05, q95 = solve_log_alpha(low), solve_log_alpha(high)
    return LogNormal(round((q05 + q95) / 2, 2), max(0.01, round((q95 - q05) / (2 * Z90), 2)))
