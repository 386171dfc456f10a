"""The Fisher information of any menu that can be formed from a pool of options.

A choice depends on the parameters only through the choice rule's *inputs*: the choice terms'
coordinates, and the values of the menu's options. By the chain rule its information is J' W J,
where W is the information on the inputs and J is their Jacobian. J is computed once for the pool.
W comes from differentiating the components, or from its closed form under a plain softmax.

A candidate menu has no positions, earlier showings or trial-level predictors yet, so the terms
that read those are left out.
"""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from scipy.special import softmax

from seulab.arrays import FloatArray, IntArray
from seulab.data.problems import Problems
from seulab.model.aggregation import aggregate_problems
from seulab.model.components.base import Step
from seulab.model.information import compute_categorical_information
from seulab.model.jacobian import (
    Coordinates,
    differentiate_at_zero,
    differentiate_option_values,
    evaluate_choice_rule,
)
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.spec import ModelSpec

#: The number of candidates is rounded up to a multiple of this, so that few programs are compiled.
_CANDIDATE_BLOCK_SIZE = 32
#: A candidate's log odds against the best option of a menu are clipped to this.
_MAX_LOG_ODDS = 30


def drop_presentation_terms(spec: ModelSpec) -> ModelSpec:
    """Return `spec` without regressions, or the terms that read positions or earlier showings."""
    names = [term.name for term in spec.terms if not (term.reads_positions or term.reads_history)]
    return spec._replace(include=tuple(names), regressions=())


class MenuInformation:
    """The information of menus of a single-level model's options, at each of some draws."""

    def __init__(self, posterior_spec: PosteriorSpec, values: ParameterValues) -> None:
        """The pool is the options of `posterior_spec`, and the draws are those of `values`."""
        spec = drop_presentation_terms(posterior_spec.spec)
        self.coordinates = coordinates = Coordinates.build(spec, posterior_spec.sizes)
        point = coordinates.build_point(values)
        with jax.enable_x64(True):
            arrays = differentiate_option_values(
                coordinates, point, posterior_spec.aggregation.menus
            )
        option_values, option_jacobian = (np.asarray(array)[0].swapaxes(0, 1) for array in arrays)
        self._option_values = np.ascontiguousarray(option_values)
        self._float32_option_values = self._option_values.astype(np.float32)
        choice_spec = spec._replace(include=tuple(term.name for term in spec.choice_terms))
        terms = coordinates.select_step(Step.CHOICE)._replace(spec=choice_spec)
        self._term_coordinates, self._is_plain_softmax = terms, not spec.choice_terms
        self._term_linked = {p.name: point.linked[p.name] for p in terms.parameters}
        draw_count, option_count = option_values.shape
        self._term_rows = list(range(option_count, option_count + terms.size))
        is_term = np.isin(coordinates.families, terms.families)
        term_jacobian = np.tile(np.eye(coordinates.size)[is_term], (draw_count, 1, 1))
        #: draws x (options, then term coordinates) x columns, in units of the prior SDs.
        self.jacobian = np.ascontiguousarray(np.hstack([option_jacobian, term_jacobian]))
        self.jacobian *= coordinates.compute_prior_scales(posterior_spec.priors)

    def compute_matrix(self, menu: list[int]) -> FloatArray:
        """Return the information of one choice from `menu`, as draws x columns x columns."""
        probabilities, input_scores = self._differentiate_choices(np.array([menu]))
        scores = input_scores[:, 0] @ self.jacobian[:, self._term_rows + menu]
        return compute_categorical_information(probabilities[:, 0], scores)

    def compute_traces(
        self,
        projected_jacobians: Sequence[FloatArray],
        partial_menu: list[int],
        candidates: IntArray,
        problem_count: int,
    ) -> list[FloatArray]:
        """Return the trace of the information of `partial_menu` plus each of the `candidates`.

        Each of `projected_jacobians` is `jacobian @ P`, for some matrix P at each draw. Its result
        is draws x candidates: the trace of P' I P, where I is that of `problem_count` choices.
        """
        if self._is_plain_softmax:
            return self._compute_softmax_traces(
                projected_jacobians, partial_menu, candidates, problem_count
            )
        padded = np.resize(candidates, len(candidates) + -len(candidates) % _CANDIDATE_BLOCK_SIZE)
        menus = np.column_stack([np.tile(partial_menu, (len(padded), 1)), padded])
        arrays = (array[:, : len(candidates)] for array in self._differentiate_choices(menus))
        input_information = problem_count * compute_categorical_information(*arrays)
        traces = []
        for jacobian in projected_jacobians:
            # The trace is the inner product of W with the Gram matrix of the inputs' rows.
            fixed, added = jacobian[:, self._term_rows + partial_menu], jacobian[:, candidates]
            traces.append(
                np.einsum("dcij,dij->dc", input_information[..., :-1, :-1], fixed @ fixed.mT)
                + 2 * np.einsum("dci,dci->dc", input_information[..., -1, :-1], added @ fixed.mT)
                + input_information[..., -1, -1] * np.einsum("dck,dck->dc", added, added)
            )
        return traces

    def _compute_softmax_traces(
        self,
        projected_jacobians: Sequence[FloatArray],
        partial_menu: list[int],
        candidates: IntArray,
        problem_count: int,
    ) -> list[FloatArray]:
        """Return `compute_traces` for a plain softmax, in closed form and single precision.

        The trace is then the variance of the chosen option's row. The law of total variance splits
        it into the variance within `partial_menu`, and that between it and the candidate.
        """
        values = self._float32_option_values
        probabilities = softmax(values[:, partial_menu], axis=1)[..., None]
        log_odds = values[:, candidates] - values[:, partial_menu].max(axis=1, keepdims=True)
        odds = np.exp(np.minimum(log_odds, _MAX_LOG_ODDS)) * probabilities.max(axis=1)
        candidate_probability = odds / (1 + odds)
        weight = problem_count * (1 - candidate_probability)
        traces = []
        for jacobian in projected_jacobians:
            fixed = jacobian[:, partial_menu]
            mean = (probabilities * fixed).sum(axis=1, keepdims=True)
            within_variance = (probabilities * (fixed - mean) ** 2).sum(axis=(1, 2))[:, None]
            deviations = jacobian[:, candidates] - mean
            squared_distance = np.einsum("dck,dck->dc", deviations, deviations)
            traces.append(weight * (within_variance + candidate_probability * squared_distance))
        return traces

    def _differentiate_choices(self, menus: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the probabilities, as draws x menus x slots, and the scores of the inputs."""
        option_values = self._option_values[:, menus]
        if self._is_plain_softmax:  # This avoids compiling for each menu size.
            probabilities = softmax(option_values, axis=-1)
            return probabilities, np.eye(menus.shape[1]) - probabilities[..., None, :]
        linked = {name: a.repeat(len(menus), axis=-1) for name, a in self._term_linked.items()}
        with jax.enable_x64(True):
            arrays = _differentiate_choice_rule(
                self._term_coordinates, linked, option_values.reshape(-1, menus.shape[1]).T
            )
        log_probabilities, scores = (np.asarray(array).swapaxes(0, 1) for array in arrays)
        shape = option_values.shape
        return np.exp(log_probabilities).reshape(shape), scores.reshape(*shape, -1)


@partial(jax.jit, static_argnums=0)
def _differentiate_choice_rule(
    term_coordinates: Coordinates, linked: ParameterValues, option_values: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return one menu's log probabilities, as slots x batch, and their Jacobian in the inputs."""
    menu_size, term_count = len(option_values), term_coordinates.size
    # Only the menu's structure is read, so the lotteries are placeholders.
    problems = Problems(
        np.zeros((0, 0)),
        np.full((menu_size, 2), 0.5),
        np.arange(menu_size),
        np.array([menu_size]),
        np.array([0]),
    )
    menus = aggregate_problems(problems, term_coordinates.spec).menus

    def compute_log_probabilities(shift: jax.Array) -> jax.Array:
        logits = option_values + shift[0, term_count:, None]
        return evaluate_choice_rule(term_coordinates, linked, shift, menus, logits)

    return differentiate_at_zero(compute_log_probabilities, term_count + menu_size)
