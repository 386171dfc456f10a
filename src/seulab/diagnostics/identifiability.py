"""What a design cannot identify, however many times its problems are repeated."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from seulab.arrays import BoolArray, IntArray
from seulab.data.factors import CONDITION
from seulab.diagnostics.difference_jacobian import DifferenceJacobian, find_reference_options
from seulab.diagnostics.null_space import (
    compress_rows,
    find_unidentified_cells,
    list_checked_families,
)
from seulab.diagnostics.pooled_design import pool_subjects
from seulab.diagnostics.term_identifiability import find_confounded_cells
from seulab.diagnostics.value_identifiability import find_value_gaps
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.registry import LINKS, PARAMETERS, VALUE_TERMS

#: The number of differences between lotteries that are computed at a time.
_CHUNK_ROW_COUNT = 50_000
_MAX_LISTED_CELL_COUNT = 8
_SATURATED_FEATURES_TEXT = (
    "The features can fit anything: there are at least as many of them as uncertain "
    "alternatives, so beliefs can give those alternatives any values."
)


class IdentifiabilityWarning(NamedTuple):
    """Something that a design does not identify."""

    #: The parameter families that it concerns; or `eta`; or `cells`, for only some cells.
    affects: tuple[str, ...]
    text: str
    #: The indices of the cells whose alpha is unidentified, if that of the others is identified.
    alpha_cells: tuple[int, ...] = ()

    def to_record(self) -> dict[str, Any]:
        """Return its entry in the `limits` of a fit's record."""
        return {"affects": [*self.affects], "text": self.text, "alpha_cells": [*self.alpha_cells]}


def check_identifiability(posterior_spec: PosteriorSpec) -> list[IdentifiabilityWarning]:
    """Return a warning, with its cause, for the parameters that only the prior determines."""
    pooled_spec, cell_group = pool_subjects(posterior_spec)
    warnings, jacobian = [], DifferenceJacobian(pooled_spec)
    cell_masks = find_unidentified_cells(jacobian, pooled_spec.spec.local_families)
    if cell_masks is None:
        warnings.append(IdentifiabilityWarning(("cells",), _format_skipped_check(jacobian)))
    gaps = find_value_gaps(pooled_spec)
    if unidentified := _list_unidentified_families(cell_masks or {}):
        causes = [gaps.pop(family) for family in unidentified if family in gaps]
        text = _format_unidentified_families(pooled_spec, unidentified, causes)
        warnings.append(IdentifiabilityWarning(unidentified, text))
    elif _has_saturated_features(pooled_spec):
        warnings.append(IdentifiabilityWarning(("eta",), _SATURATED_FEATURES_TEXT))
    for family, cause in gaps.items():
        text = f"Only the model's form determines {_format_symbols([family])}. {cause}"
        warnings.append(IdentifiabilityWarning((family,), text))
    if cell_masks is not None:
        term_masks = find_confounded_cells(pooled_spec, cell_masks)
        warnings += _describe_confounds(pooled_spec, term_masks)
        for family, mask in cell_masks.items():
            mask = (term_masks or {}).get(family, mask)
            if mask.any() and not mask.all():
                names = [pooled_spec.problems.cell_names[j] for j in np.flatnonzero(mask)]
                names = [_format_cell_name(posterior_spec, cell_group, name) for name in names]
                cells = np.flatnonzero(mask[cell_group] & (family == "log_alpha")).tolist()
                text = _format_unidentified_cells(names, family)
                warnings.append(IdentifiabilityWarning(("cells",), text, tuple(cells)))
    component_count = _count_max_components(pooled_spec)
    if component_count > 1 and not pooled_spec.spec.has_power_utility:  # That links all amounts.
        text = (
            f"The menus are disconnected: they fall into {component_count:,} groups that share no "
            "alternative. Expected utilities in different groups are compared through the "
            "model alone, never by a choice."
        )
        warnings.append(IdentifiabilityWarning(("eta",), text))
    return warnings


def _list_unidentified_families(cell_masks: Mapping[str, BoolArray]) -> tuple[str, ...]:
    return tuple(family for family, mask in cell_masks.items() if mask.all())


def _describe_confounds(
    pooled_spec: PosteriorSpec, term_masks: Mapping[str, BoolArray] | None
) -> list[IdentifiabilityWarning]:
    """Return at most one warning, on what `find_confounded_cells` found in every cell."""
    if term_masks is None:
        text = (
            "The design is too large to check that it separates α from the model's other terms, "
            "so the estimates may depend on their priors."
        )
        return [IdentifiabilityWarning(("cells",), text)]
    if not (families := _list_unidentified_families(term_masks)):
        return []
    terms = [
        t for t in pooled_spec.spec.choice_terms if any(p.name in families for p in t.parameters)
    ]
    parameters = [p for term in terms for p in term.parameters if p.name in families]
    if len(parameters) == len(families):
        names = " or ".join(f"{p.description} {p.label}" for p in parameters)
        return [IdentifiabilityWarning(families, f"These menus do not identify {names}.")]
    cause = "The menus give too few distinct choice probabilities to separate them."
    if any(term.reads_positions for term in terms) and _has_constant_positions(pooled_spec):
        cause = (
            "Each alternative always has the same position, so a preference for it cannot be "
            "separated from one for its position."
        )
    elif not terms:
        cause = "The menus change with the trial-level predictors, and too few are shared."
    text = f"Not identified: {_format_symbols(families)}. {cause} "
    text += "More choices on these menus would not help."
    if parameters:
        symbols = _format_symbols(p.name for p in parameters)
        options = " ".join(f"--prior {p.name}=0" for p in parameters)
        text += f" The estimates rest on the prior on {symbols}, which {options} would fix at 0."
    return [IdentifiabilityWarning(families, text)]


def _has_constant_positions(pooled_spec: PosteriorSpec) -> bool:
    """Return whether each option is shown in one position only."""
    menus = pooled_spec.aggregation.menus
    assert menus.slot_position is not None
    _, first_slots, inverse = np.unique(menus.slot_option, return_index=True, return_inverse=True)
    return np.array_equal(menus.slot_position, menus.slot_position[first_slots[inverse]])


def _format_symbols(families: Iterable[str]) -> str:
    effects = {
        link.coefficient.name: f"the trial-level effects on {link.label}" for link in LINKS.values()
    }
    names = {p.name: f"{p.description} {p.label}" for term in VALUE_TERMS for p in term.parameters}
    names |= effects
    *others, last = (
        names.get(family) or PARAMETERS[family.removeprefix("log_")].label for family in families
    )
    return f"{', '.join(others)} and {last}" if others else last


def _format_unidentified_families(
    posterior_spec: PosteriorSpec, families: tuple[str, ...], causes: list[str]
) -> str:
    problems = posterior_spec.problems
    if causes:
        cause = " ".join(causes)
    elif posterior_spec.spec.has_omega and not problems.M and families == ("log_alpha",):
        cause = "Every menu holds lotteries only, so ω governs every choice."
    elif _has_saturated_features(posterior_spec):
        cause = _SATURATED_FEATURES_TEXT
        if "log_alpha" in families:
            cause += " The prior on β sets the level of α; α·sd(η) is safer."
    elif not posterior_spec.D and "delta" in posterior_spec.spec.fixed:
        cause = "At the fixed utilities, the lotteries on each menu are worth the same."
    elif (
        not (posterior_spec.D or posterior_spec.spec.value_terms)
        and (rank := _compute_lottery_rank(posterior_spec)) < problems.K - 1
    ):
        cause = (
            f"The differences between lotteries on a menu have rank {rank}, and it takes "
            f"{problems.K - 1} to separate sensitivity from utilities."
        )
    else:
        cause = "The menus give too few distinct comparisons for the number of parameters."
    symbols = _format_symbols(families)
    return f"Not identified: {symbols}. {cause} More choices on these menus would not help."


def _format_cell_name(posterior_spec: PosteriorSpec, cell_group: IntArray, name: str) -> str:
    """Return ``subject 6`` for the name ``6`` of a group of cells, and a name in words as it is."""
    if any(map(str.isalpha, name)):
        return name
    if cell_group.max() + 1 < len(cell_group):  # Subjects are pooled within conditions.
        return f"{CONDITION} {name}"
    factor_names = [factor.name for factor in posterior_spec.problems.factors]
    return f"{' / '.join(factor_names) or 'cell'} {name}"


def _format_unidentified_cells(cell_names: list[str], family: str) -> str:
    listed_names = ", ".join(cell_names[:_MAX_LISTED_CELL_COUNT])
    if (omitted_count := len(cell_names) - _MAX_LISTED_CELL_COUNT) > 0:
        listed_names += f" and {omitted_count} more"
    return (
        f"The choices of {listed_names} do not identify their own {_format_symbols([family])}, "
        "which rests on the prior and on the rest of the data."
    )


def _format_skipped_check(jacobian: DifferenceJacobian) -> str:
    symbols = _format_symbols(list_checked_families(jacobian))
    return (
        f"The identification check for {symbols} did not run: the rank of "
        f"{jacobian.row_counts.sum():,} comparisons x {len(jacobian.families):,} parameters is "
        "too costly to compute, so the estimates may reflect only the prior. With fewer features "
        "or consequences it would run."
    )


def _compute_lottery_rank(posterior_spec: PosteriorSpec) -> int:
    """Return the rank of the differences within menus, for a design of lotteries only."""
    problems, aggregation = posterior_spec.problems, posterior_spec.aggregation
    options = np.flatnonzero(aggregation.menus.offered)
    references = find_reference_options(aggregation.menus)[options]
    pairs = aggregation.pool_index.ravel()[np.column_stack([options, references])] - problems.R
    lotteries = problems.lotteries / problems.lotteries.sum(axis=1, keepdims=True)
    chunks = (
        lotteries[chunk[:, 0]] - lotteries[chunk[:, 1]]
        for chunk in np.split(pairs, range(_CHUNK_ROW_COUNT, len(pairs), _CHUNK_ROW_COUNT))
    )
    return int(np.linalg.matrix_rank(compress_rows(chunks, len(pairs), problems.K), tol=1e-9))


def _has_saturated_features(posterior_spec: PosteriorSpec) -> bool:
    """Return whether some beta can give its uncertain alternatives any differences in value."""
    if not posterior_spec.D:
        return False
    aggregation, features = posterior_spec.aggregation, posterior_spec.problems.features
    cell_pools = aggregation.pool_index[:, : aggregation.menus.features.shape[1]]
    padded_pools = cell_pools if posterior_spec.spec.cell_beta else [cell_pools]
    feature_count = features.any(axis=0).sum()
    return any(
        0 < len(pool) <= feature_count and np.linalg.matrix_rank(features[pool]) >= len(pool) - 1
        for pool in (np.unique(padded[padded >= 0]) for padded in padded_pools)
    )


def _count_max_components(posterior_spec: PosteriorSpec) -> int:
    """Return the largest number of connected components among any one cell's menus."""
    menus = posterior_spec.aggregation.menus
    references = np.unique(find_reference_options(menus)[menus.slot_option])
    return int(np.bincount(references // menus.offered.shape[1]).max())
