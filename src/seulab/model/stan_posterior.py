"""A posterior as the Stan program states it: its data, and the meaning of its output."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.inference.long_tail import get_max_log_sensitivity
from seulab.model import registry
from seulab.model.components.base import Step
from seulab.model.components.weighting import Weighting
from seulab.model.outcomes import list_consequence_amounts
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.stan_links import build_link_data, convert_links

#: The cost of the utilities and beliefs of one group of alternatives, in menu slots.
_GROUP_COST = 50


class StanPosterior:
    """Implements `inference.stan.sampler.StanTarget` for `stan/seu.stan`."""

    def __init__(self, posterior_spec: PosteriorSpec) -> None:
        self.posterior_spec, spec = posterior_spec, posterior_spec.spec
        data, problem_row = build_link_data(posterior_spec)
        data |= _build_menu_data(posterior_spec, problem_row, data["row_count"])
        self._data = data | _build_value_data(posterior_spec)
        self.dimension = posterior_spec.parameter_index.size
        self.gradient_cost = (
            data["slot_count"] * (1 + len(spec.include))
            + data["group_count"] * _GROUP_COST
            + self.dimension
        )
        self.is_correlated = posterior_spec.has_high_sensitivity
        self.is_near_prior = not (self.is_correlated or spec.regressions)

    def build_data(self, counts: IntArray, *, join_modes: bool = False) -> dict[str, Any]:
        """Return the program's data. `join_modes` lets consequences pass each other, if it can."""
        data = self._data | {"unordered": self._data["rotated"] * join_modes}
        spec, menus = self.posterior_spec.spec, self.posterior_spec.aggregation.menus
        if spec.include:
            data["count"] = counts[0]
        elif spec.has_linear_likelihood:
            data["count"] = np.zeros(data["option_count"])
            data["count"][data["option"] - 1] = counts.ravel()[menus.slot_option]
        else:
            data["count"] = np.bincount(data["option"] - 1, counts[0])
        if menus.history is not None:  # Identical alternatives on one menu share their count.
            data["previous_count"] = counts[1] / menus.history.multiplicity
        return data

    def to_values(self, variables: Mapping[str, FloatArray]) -> ParameterValues:
        """Convert the program's `variables`, each with a last axis over draws."""
        values = {name: variables[name] for name in variables.keys() & {"beta", "delta", "log_lik"}}
        if self.posterior_spec.spec.has_power_utility:
            values["delta"] = np.ones_like(values["delta"][:1])
        convert_links(self.posterior_spec, variables, values)
        return values

    def get_tail_statistic(self, values: ParameterValues) -> FloatArray:
        """Return each draw's largest log sensitivity."""
        return np.asarray(get_max_log_sensitivity(values))


def _build_value_data(posterior_spec: PosteriorSpec) -> dict[str, Any]:
    """Return the sizes, and the priors on utilities and beliefs."""
    priors, spec, K = posterior_spec.priors, posterior_spec.spec, posterior_spec.problems.K
    delta = (1,) * (K - 1) if spec.has_power_utility else priors.delta
    forms = [term.name for term in registry.VALUE_TERMS if isinstance(term, Weighting)]
    # Only a flat prior on delta is smooth where two consequences pass each other.
    has_flat_prior = priors.delta_concentration == 1
    return {
        "K": K,
        "D": posterior_spec.D,
        "J": posterior_spec.problems.cell_count,
        "delta_concentration": priors.delta_concentration,
        "is_delta_fixed": int(delta is not None),
        "fixed_delta": np.divide(delta, sum(delta)) if delta else [],
        "beta_sd": priors.beta_sd,
        "cell_beta": int(spec.cell_beta),
        "rotated": int(posterior_spec.has_relabelled_modes and has_flat_prior),
        "value_link_count": len({x.name for term in registry.VALUE_TERMS for x in term.links}),
        "weighting_form": sum(n for n, name in enumerate(forms, 1) if name in spec.include),
    }


def _build_menu_data(
    posterior_spec: PosteriorSpec, problem_row: IntArray, row_count: int
) -> dict[str, Any]:
    """Return the distinct menus, with their options and what the choice terms read."""
    spec, problems = posterior_spec.spec, posterior_spec.problems
    menus, slot_count = posterior_spec.aggregation.menus, posterior_spec.aggregation.slot.max() + 1
    slot_member = np.empty(slot_count, int)
    slot_member[posterior_spec.aggregation.slot] = np.arange(len(problems.members))
    slot_problem = problems.slot_problem[slot_member]
    slot_row = problem_row[slot_problem]
    if spec.first_trial_step < Step.SENSITIVITY:
        slot_group = slot_row
    elif spec.has_cell_values:
        slot_group = problems.cell[slot_problem]
    else:
        slot_group = np.zeros(slot_count, int)
    data, slot_alternative = _build_alternatives(
        posterior_spec, slot_group, problems.members[slot_member]
    )
    slot_sensitivity = slot_row + row_count * (spec.has_omega & problems.all_risky[slot_problem])
    options, option = np.unique([slot_sensitivity, slot_alternative], axis=1, return_inverse=True)
    zeros = np.zeros(slot_count if spec.include else 0)
    positions = np.zeros((slot_count, 0)) if menus.slot_position is None else menus.slot_position
    return data | {
        "option_count": options.shape[1],
        "option_sensitivity": options[0] + 1,
        "option_alternative": options[1] + 1,
        "menu_count": len(menus.repeats),
        "slot_count": int(slot_count),
        "option": option.ravel() + 1,
        "start": np.append(menus.starts, slot_count) + 1,
        "repeats": menus.repeats,
        "has_terms": int(bool(spec.include)),
        "slot_row": slot_row[: len(zeros)] + 1,
        "position_count": positions.shape[1],
        "slot_position": positions,
        "showing": zeros if menus.history is None else menus.history.showing,
        "previous_count": zeros,
    }


def _build_alternatives(
    posterior_spec: PosteriorSpec, slot_group: IntArray, slot_pool_index: IntArray
) -> tuple[dict[str, Any], IntArray]:
    """Return each group's uncertain alternatives and lotteries, and each slot's index in both."""
    problems, spec = posterior_spec.problems, posterior_spec.spec
    slot_count, group_count = len(slot_group), slot_group.max() + 1
    if spec.value_terms:  # Each group ends with a lottery over all consequences, on no menu.
        slot_group = np.append(slot_group, np.arange(group_count))
        slot_pool_index = np.append(slot_pool_index, [problems.R + problems.S] * group_count)
    keys = [slot_pool_index >= problems.R, slot_group, slot_pool_index]
    (is_risky, group, pool_index), inverse = np.unique(keys, axis=1, return_inverse=True)
    uncertain_count, bounds = np.count_nonzero(is_risky == 0), np.arange(group_count + 1)
    return {
        "group_count": int(group_count),
        "R": uncertain_count,
        "w": problems.features[pool_index[:uncertain_count]],
        "w_start": np.searchsorted(group[:uncertain_count], bounds) + 1,
        "x_start": np.searchsorted(group[uncertain_count:], bounds) + 1,
        **_describe_lotteries(posterior_spec, pool_index[uncertain_count:] - problems.R),
    }, inverse.ravel()[:slot_count]


def _describe_lotteries(posterior_spec: PosteriorSpec, indices: IntArray) -> dict[str, Any]:
    """Return the data on the lotteries at `indices`, where S is the one over all consequences."""
    problems, spec = posterior_spec.problems, posterior_spec.spec
    lotteries = np.vstack([problems.lotteries, np.ones(problems.K)])[indices]
    amounts, ambiguity = np.zeros((problems.S + 1, problems.K)), np.zeros(problems.S + 1)
    if spec.has_power_utility:
        assert problems.amounts is not None
        consequences = list_consequence_amounts(problems)
        amounts = np.vstack([problems.amounts, consequences]) / np.abs(consequences).max()
    if problems.ambiguity is not None:
        ambiguity[:-1] = problems.ambiguity
    described = indices[: None if spec.value_terms else 0]
    return {
        "S": len(indices),
        "x": lotteries / lotteries.sum(axis=1, keepdims=True),
        "has_value_terms": int(bool(spec.value_terms)),
        "amount": amounts[described],
        "ambiguity": ambiguity[described],
    }
