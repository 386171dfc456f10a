"""What a design lacks to measure curvature, loss aversion and probability weighting.

A model can identify a parameter through its functional form alone, which a check of rank accepts.
These checks ask for the comparisons that each parameter is meant to describe.
"""

import numpy as np

from seulab.arrays import FloatArray
from seulab.data.lotteries import compute_upper_tails
from seulab.data.problems import Problems
from seulab.model.posterior_spec import PosteriorSpec

#: A weighting curve needs this many probabilities to show both overweighting and underweighting.
_MIN_PROBABILITY_COUNT = 3
#: Probabilities that agree to this many digits on the log-odds scale count as one.
_LOG_ODDS_DIGITS = 1


def find_value_gaps(posterior_spec: PosteriorSpec) -> dict[str, str]:
    """Return a sentence on the cause, for each free parameter that the menus do not address."""
    spec, problems = posterior_spec.spec, posterior_spec.problems
    gaps = {}
    for term in spec.value_terms:
        for name in (p.name for p in term.parameters if p.name not in spec.fixed):
            if name == "curvature":
                gaps[name] = _check_amount_sizes(problems)
            elif name == "loss_aversion":
                gaps[name] = _check_mixed_menus(problems)
            elif name in ("weighting", "loss_weighting"):
                gaps[name] = _check_probabilities(posterior_spec, is_loss=name == "loss_weighting")
    return {name: cause for name, cause in gaps.items() if cause}


def _check_amount_sizes(problems: Problems) -> str:
    amounts = problems.distinct_amounts
    if len(amounts) > 2 and max((amounts > 0).sum(), (amounts < 0).sum()) > 1:
        return ""
    listed = ", ".join(f"{amount:g}" for amount in amounts)
    return f"The only amounts are {listed}, which are too few to show a curvature."


def _check_mixed_menus(problems: Problems) -> str:
    assert problems.amounts is not None
    is_possible = problems.lotteries > 0
    has_signs = [
        np.append([True] * problems.R, (is_possible & (sign * problems.amounts > 0)).any(axis=1))
        for sign in (1, -1)
    ]
    by_menu = [np.add.reduceat(mask[problems.members], problems.starts) for mask in has_signs]
    if np.logical_and(*by_menu).any():
        return ""
    return (
        "There are no mixed gambles: no menu sets a gain against a loss. So λ says only how much "
        "more consistent the choices among losses are than those among gains."
    )


def _check_probabilities(posterior_spec: PosteriorSpec, *, is_loss: bool) -> str:
    tails = _list_weighted_probabilities(posterior_spec, is_loss=is_loss)
    log_odds = np.log(tails / (1 - tails)).round(_LOG_ODDS_DIGITS)
    distinct = tails[np.unique(log_odds, return_index=True)[1]]
    if len(distinct) >= _MIN_PROBABILITY_COUNT:
        return ""
    scope = f" of {'losses' if is_loss else 'gains'}" * all(posterior_spec.spec.signs)
    listed = f"only {' and '.join(f'{p:.3g}' for p in distinct)}" if len(distinct) else "none"
    return (
        f"There are too few distinct probabilities{scope} between 0 and 1 ({listed}) to show the "
        "shape of a weighting curve."
    )


def _list_weighted_probabilities(posterior_spec: PosteriorSpec, *, is_loss: bool) -> FloatArray:
    """Return the cumulative probabilities, between 0 and 1, to which one exponent applies."""
    problems, order = posterior_spec.problems, -1 if is_loss else 1
    tails = compute_upper_tails(problems.lotteries[problems.offered_lotteries, ::order])
    is_weighted = (tails > 0) & (tails < 1)
    if posterior_spec.spec.has_power_utility:
        assert problems.amounts is not None
        is_weighted &= order * problems.amounts[problems.offered_lotteries, ::order][:, 1:] > 0
    return tails[is_weighted]
