"""What a design identifies once its choice terms and trial-level coefficients are free too.

These act on each menu's probabilities, so this check reads every slot's score, where that of the
other parameters reads only differences in value. Its input is a `PooledDesign`'s model.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from seulab.arrays import BoolArray, FloatArray
from seulab.diagnostics.difference_jacobian import DifferenceJacobian
from seulab.diagnostics.null_space import find_unidentified_cells
from seulab.diagnostics.pooled_design import select_problems
from seulab.model.components.base import Step
from seulab.model.grid import rank_within_groups
from seulab.model.posterior_spec import PosteriorSpec
from seulab.runtime.random_streams import create_rng
lazy from seulab.model.jacobian import Coordinates, differentiate_choice_rule, get_family_name

#: About this many scores are read. The second limit applies only if the first finds a confound.
_MAX_SCORE_COUNTS = (200_000, 5_000_000)
#: A subset has as many cells as can each have this many slots per column.
_MIN_SLOTS_PER_COLUMN = 8
#: A sensitivity at which choice probabilities are neither linear in value nor saturated.
_GENERIC_SENSITIVITY = 5.0
#: The SD of the generic values of the choice terms and of log alpha, on their link scales.
_GENERIC_SD = 0.3


class ScoreJacobian:
    """Each cell's slots x columns of scores, at a generic point with no trial-level effects.

    The columns are those of `DifferenceJacobian`, the choice terms, and trial-level coefficients.
    """

    def __init__(self, pooled_spec: PosteriorSpec) -> None:
        spec, menus = pooled_spec.spec, pooled_spec.aggregation.menus
        jacobian, rng = DifferenceJacobian(pooled_spec), create_rng(0, "generic terms")
        slot_cell, slot_option = np.divmod(menus.slot_option, menus.offered.shape[1])
        #: The number of rows in each cell's block.
        self.row_counts = np.bincount(slot_cell, minlength=len(menus.offered))
        self._ends = np.cumsum(self.row_counts)
        logits, gradients = [], []
        for cell, slot_options in enumerate(np.split(slot_option, self._ends[:-1])):
            options, inverse = np.unique(slot_options, return_inverse=True)
            values, rows = jacobian.differentiate_values(cell, options)
            alpha = _GENERIC_SENSITIVITY * rng.lognormal(0, _GENERIC_SD * spec.hierarchical)
            logits.append(alpha * values[inverse])
            gradients.append(alpha * rows[inverse])
        terms = Coordinates.build(spec._replace(regressions=()), pooled_spec.sizes)
        terms = terms.select_step(Step.CHOICE)
        linked = {
            p.name: rng.normal(0, _GENERIC_SD, (1, p.get_size(pooled_spec.sizes), 1))
            for p in terms.parameters
        }
        scores = differentiate_choice_rule(
            terms, linked, menus, np.concatenate(logits), np.vstack(gradients)
        )
        families = np.array([*terms.families, *jacobian.families])
        blocks = [scores]
        #: The parameter family of each column.
        self.families = families
        for name, predictors in menus.slot_predictors.items():
            regression = spec.get_regression(name)
            assert regression is not None
            columns = scores[:, families == get_family_name(name.replace("kappa", "omega"))]
            blocks.append((predictors[..., None] * columns[:, None]).reshape(len(scores), -1))
            coefficient_names = [regression.link.coefficient.name] * blocks[-1].shape[1]
            self.families = np.append(self.families, coefficient_names)
        self._scores = np.hstack(blocks)

    def iterate_chunks(self, cell: int) -> Iterator[FloatArray]:
        """Yield the rows of one cell's block."""
        yield self._scores[self._ends[cell] - self.row_counts[cell] : self._ends[cell]]


def find_confounded_cells(
    pooled_spec: PosteriorSpec, known_masks: Mapping[str, BoolArray]
) -> dict[str, BoolArray] | None:
    """Return a mask of cells for each family that is unidentified beyond its `known_masks`.

    A large design is checked on a subset of its menus. That can show only that parameters are
    identified, so the result is None if one is identified in no cell of the subset.
    """
    spec, masks = pooled_spec.spec, None
    column_count = max(1, Coordinates.build(spec, pooled_spec.sizes).size)
    has_free_terms = any(
        p.name not in spec.fixed for term in spec.choice_terms for p in term.parameters
    )
    if not (has_free_terms or any(r.has_trial_terms for r in spec.regressions)):
        return {}
    for max_score_count in _MAX_SCORE_COUNTS:
        subset = _select_menus(pooled_spec, max_score_count // column_count, column_count)
        if subset is None:
            continue
        all_masks = find_unidentified_cells(ScoreJacobian(subset), spec.local_families)
        if all_masks is None:
            return None
        masks = {
            family: mask
            for family, mask in all_masks.items()
            if (mask > known_masks.get(family, np.zeros_like(mask))[: len(mask)]).any()
        }
        if subset is pooled_spec or not masks:
            return masks
    return None if masks is None or any(mask.all() for mask in masks.values()) else {}


def _select_menus(
    pooled_spec: PosteriorSpec, max_slot_count: int, column_count: int
) -> PosteriorSpec | None:
    """Return `pooled_spec` if it is small enough, or else random menus of its first cells."""
    problems, aggregation = pooled_spec.problems, pooled_spec.aggregation
    menus = aggregation.menus
    if len(menus.slot_menu) <= max_slot_count:
        return pooled_spec
    if max_slot_count < column_count:
        return None
    cell_count = max_slot_count // (_MIN_SLOTS_PER_COLUMN * column_count)
    cell_count = min(max(cell_count, 1), problems.cell_count)
    max_menu_count = max(1, int(max_slot_count / (cell_count * problems.sizes.mean())))
    problem_menu = menus.slot_menu[aggregation.slot[problems.starts]]
    first_problems = np.unique(problem_menu, return_index=True)[1]
    order = np.lexsort((create_rng(0, "menu subset").random(len(menus.repeats)), menus.menu_cell))
    is_selected = (menus.menu_cell < cell_count) & (
        rank_within_groups(menus.menu_cell) < max_menu_count
    )
    mask = np.zeros(len(problem_menu), bool)
    mask[first_problems[order[is_selected]]] = True
    return select_problems(pooled_spec, mask)
