"""Jacobians of the model's components, by automatic differentiation in double precision.

The columns follow from the `Parameter` declarations. A parameter that each cell has for itself is
one column, which shifts it in all cells at once.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import helmert

from seulab.arrays import Array, FloatArray, LabelArray
from seulab.inference.trace_cache import jit_with_trace_cache
from seulab.model.components.base import Step
from seulab.model.components.regression import Regression
from seulab.model.components.softmax_beliefs import compute_contrasts
from seulab.model.components.state import ModelState
from seulab.model.evaluation import evaluate_choices, evaluate_options
from seulab.model.menus import Menus
from seulab.model.outcomes import map_arrays
from seulab.model.parameters import DimensionSizes, Parameter, ParameterValues
from seulab.model.prediction import evaluate_components
from seulab.model.priors import Priors
from seulab.model.registry import PARAMETERS
from seulab.model.spec import ModelSpec
from seulab.model.utilities import compute_delta_scale

#: A truth may be fixed at the edge of its support, such as a rate of 0. Clipping its linked value
#: keeps the derivatives finite.
_MAX_LINKED_VALUE = 500
#: Rows are differentiated in blocks of these sizes only, so that few programs are compiled.
_ROW_BLOCK_SIZES = (256, 4096)


def get_family_name(name: str) -> str:
    """Return the family under which results report a parameter on its link scale."""
    return f"log_{name}" if f"log_{name}" in PARAMETERS else name


class Point(NamedTuple):
    """The parameter values at which to differentiate. Arrays end with the batch axis."""

    #: Each parameter that declares a `prior`, on that prior's link scale. One with a `transform`
    #: is cells (or 1) x batch, a term's cells (or 1) x entries x batch, and a coefficient
    #: trial-level terms x entries x batch.
    linked: ParameterValues
    #: cells (or 1) x (K - 1) x batch.
    delta: Array
    #: cells (or 1) x K x D x batch.
    beta: Array


class Coordinates(NamedTuple):
    """The columns of a Jacobian. It is hashable, as a static argument of `jax.jit` must be.

    They are the entries of each parameter with a `prior`, on its link scale; then delta's
    isometric log ratios; then beta's entries. Fixed parameters have none.
    """

    #: The model of one cell: of its regressions, only the trial-level terms remain.
    spec: ModelSpec
    #: Each parameter's name and number of entries, including the fixed ones.
    entry_counts: tuple[tuple[str, int], ...]

    @classmethod
    def build(cls, spec: ModelSpec, sizes: DimensionSizes) -> Self:
        """Return the coordinates of one cell of `spec`. `sizes` counts only trial-level terms."""
        regressions = tuple(
            Regression(r.link, has_trial_terms=True) for r in spec.regressions if r.has_trial_terms
        )
        spec = spec._replace(regressions=regressions)
        counts = [(p.name, p.get_size(sizes)) for p in spec.get_parameters(sizes) if p.prior]
        counts.append(("delta", sizes["increment"] - 1))
        counts.append(("beta", sizes["consequence"] * sizes["feature"]))
        return cls(spec, tuple((name, count) for name, count in counts if count))

    @property
    def blocks(self) -> list[tuple[str, int]]:
        """Each free parameter's name and number of columns."""
        return [block for block in self.entry_counts if block[0] not in self.spec.fixed]

    @property
    def size(self) -> int:
        """The number of columns."""
        return sum(size for _, size in self.blocks)

    @property
    def families(self) -> LabelArray:
        """Each column's family as results name it, such as `log_alpha`, `lapse` or `delta`."""
        return np.array(
            [get_family_name(name) for name, size in self.blocks for _ in range(size)], str
        )

    @property
    def parameters(self) -> list[Parameter]:
        """The parameters that have entries and declare a `prior`."""
        declared = (p for component in self.spec.components for p in component.parameters)
        return [p for p in declared if p.prior and p.name in dict(self.entry_counts)]

    def select_step(self, step: Step) -> Self:
        """Return only the coordinates of the components of one `step`."""
        names = {p.name for s, c in self.spec.steps if s == step for p in c.parameters}
        return self._replace(entry_counts=tuple(c for c in self.entry_counts if c[0] in names))

    def compute_prior_scales(self, priors: Priors) -> FloatArray:
        """Return each column's prior SD."""
        scales = {p.name: getattr(priors, p.name).scale for p in self.parameters}
        scales |= {"delta": compute_delta_scale(priors.delta_concentration), "beta": priors.beta_sd}
        return np.array([scales[name] for name, size in self.blocks for _ in range(size)])

    def build_point(self, values: ParameterValues) -> Point:
        """Convert each draw of `values` to these coordinates' scales."""
        linked, cell_names = {}, self._get_cell_names()
        for parameter in self.parameters:
            assert parameter.prior is not None
            name, count = parameter.name, dict(self.entry_counts)[parameter.name]
            value = parameter.derive(values) if parameter.derive else values[name]
            batch_size = value.shape[-1]
            if parameter.transform:
                value = value.reshape(-1, batch_size)
            elif name in cell_names:
                value = values.get(cell_names[name], value).reshape(-1, count, batch_size)
            else:  # The trial-level terms are the last ones.
                value = value.reshape(len(value), -1, batch_size)
                value = value[-(count // value.shape[1]) :]
            entries = parameter.prior.apply_link(np.asarray(value))
            linked[name] = entries.clip(-_MAX_LINKED_VALUE, _MAX_LINKED_VALUE)
        beta = values["beta"]
        if "beta_cell" in values:
            contrasts = values["beta_cell"].reshape(-1, beta.shape[1] - 1, *beta.shape[2:])
            beta = np.insert(contrasts, 0, 0, axis=1)
        return Point(linked, values.get("delta_cell", values["delta"][None]), beta)

    def _get_cell_names(self) -> dict[str, str]:
        """Return the name of the cells' values of each parameter of a term."""
        return {link.name: link.cell_name for term in self.spec.terms for link in term.links}

    def _split(self, shift: jax.Array) -> dict[str, jax.Array]:
        ends = np.cumsum([size for _, size in self.blocks], dtype=int)
        return {
            name: shift[:, end - size : end]
            for (name, size), end in zip(self.blocks, ends, strict=True)
        }

    def shift_linked(self, linked: ParameterValues, shift: jax.Array) -> dict[str, jax.Array]:
        """Return the values that the likelihood reads, after adding `shift` to `linked`."""
        shifts, cell_names = self._split(shift), self._get_cell_names()
        values: dict[str, jax.Array] = {}
        for parameter in self.parameters:
            assert parameter.prior is not None
            name, entries = parameter.name, linked[parameter.name]
            if name in shifts:
                entries = entries + shifts[name].reshape(-1, *entries.shape[1:-1], 1)
            elif parameter.transform:
                entries = entries + jnp.zeros((len(shift), 1))
            if parameter.transform:
                values |= parameter.constrain(entries, values)
            else:
                rows = entries if parameter.dims else entries[:, 0]
                values[cell_names.get(name, name)] = jnp.asarray(parameter.prior.invert_link(rows))
        return values

    def shift_point(self, point: Point, shift: jax.Array) -> ParameterValues:
        """Return `ParameterValues` at `point` plus `shift`, which is cells (or 1) x columns."""
        shifts, delta, beta = self._split(shift), point.delta, point.beta
        if "delta" in shifts:
            log_shift = shifts["delta"] @ helmert(delta.shape[1])
            delta = jax.nn.softmax(jnp.log(delta) + log_shift[..., None], axis=1)
        if "beta" in shifts:
            beta = beta + shifts["beta"].reshape(len(shift), *beta.shape[1:3], 1)
        values = {"delta": delta[0], "delta_cell": delta, "beta": beta}
        return values | self.shift_linked(point.linked, shift)


def differentiate_at_zero(
    function: Callable[[jax.Array], jax.Array], column_count: int
) -> tuple[jax.Array, jax.Array]:
    """Return `function` of a 1 x `column_count` array of zeros, and its Jacobian on a last axis.

    The components define only reverse-mode rules, so `jax.jacfwd` does not apply. The pullback of
    their linear pullback is the same product, at a cost of one pass per column.
    """
    output, pullback = jax.vjp(function, jnp.zeros((1, column_count)))
    _, pushforward = jax.vjp(pullback, jnp.zeros_like(output))
    (jacobian,) = jax.vmap(pushforward, out_axes=-1)((jnp.eye(column_count)[:, None],))
    return output, jacobian


def _compute_option_values(
    coordinates: Coordinates, point: Point, menus: Menus, shift: jax.Array
) -> jax.Array:
    """Apply the components before the choice rule, which read only the `menus`' alternatives."""
    values = coordinates.shift_point(point, shift)
    state = ModelState({**values, "contrasts": compute_contrasts(values)}, menus)
    evaluate_options(coordinates.spec, state)
    return state.option_values


@partial(jax.jit, static_argnums=0)
def differentiate_option_values(
    coordinates: Coordinates, point: Point, menus: Menus
) -> tuple[jax.Array, jax.Array]:
    """Return the options' values as cells x options x batch, and their Jacobian."""
    function = partial(_compute_option_values, coordinates, point, menus)
    return differentiate_at_zero(function, coordinates.size)


@partial(jax.jit, static_argnums=0)
def differentiate_log_probabilities(
    coordinates: Coordinates, point: Point, menus: Menus, previous_counts: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Return the log choice probabilities as slots x batch, and their Jacobian: the scores."""

    def compute_log_probabilities(shift: jax.Array) -> jax.Array:
        values = coordinates.shift_point(point, shift)
        state = evaluate_components(coordinates.spec, values, menus, previous_counts)
        return state.log_probabilities

    return differentiate_at_zero(compute_log_probabilities, coordinates.size)


def evaluate_choice_rule(
    terms: Coordinates, linked: ParameterValues, shift: jax.Array, menus: Menus, logits: jax.Array
) -> jax.Array:
    """Return each slot's log probability, with the choice `terms` at `linked` plus `shift`."""
    state = ModelState(terms.shift_linked(linked, shift), menus)
    evaluate_choices(terms.spec, state, logits)
    return state.log_probabilities


def differentiate_choice_rule(
    terms: Coordinates,
    linked: ParameterValues,
    menus: Menus,
    logits: FloatArray,
    logit_jacobian: FloatArray,
) -> FloatArray:
    """Return each slot's scores: in the choice `terms`, then in the columns of `logit_jacobian`."""
    with jax.enable_x64(True):
        return np.asarray(_differentiate_choice_rule(terms, linked, menus, logits, logit_jacobian))


@jit_with_trace_cache()
def _differentiate_choice_rule(
    terms: Coordinates,
    linked: ParameterValues,
    menus: Menus,
    logits: jax.Array,
    logit_jacobian: jax.Array,
) -> jax.Array:
    def compute_log_probabilities(shift: jax.Array) -> jax.Array:
        shifted = logits + logit_jacobian @ shift[0, terms.size :]
        return evaluate_choice_rule(terms, linked, shift, menus, shifted[:, None])[:, 0]

    return differentiate_at_zero(compute_log_probabilities, terms.size + logit_jacobian.shape[1])[1]


def differentiate_options_by_row(
    coordinates: Coordinates, point: Point, lotteries: Menus, option_kinds: Array
) -> tuple[FloatArray, FloatArray]:
    """Return one option's value in each row, and its gradient as rows x columns, in one pass.

    Each row is evaluated as a cell with one uncertain alternative and one lottery, and
    `option_kinds` indexes that cell's options. The uncertain alternative has one feature, equal
    to 1, so `point.beta` holds its belief logits, as rows x K x 1 x 1. `lotteries` has only
    the fields that describe lotteries, with a cell for each row.
    """
    row_count, (min_block_size, max_block_size) = len(option_kinds), _ROW_BLOCK_SIZES
    block_size = min_block_size if row_count < max_block_size // 2 else max_block_size
    blocks = np.resize(np.arange(row_count), (math.ceil(row_count / block_size), block_size))
    with jax.enable_x64(True):
        results = [
            _differentiate_options_by_row(
                coordinates,
                point._replace(beta=point.beta[rows]),
                lotteries._replace(
                    lotteries=lotteries.lotteries[rows],
                    outcomes=map_arrays(itemgetter(rows), lotteries.outcomes),
                ),
                option_kinds[rows],
            )
            for rows in blocks
        ]
    values, gradients = (np.concatenate(part)[:row_count] for part in zip(*results, strict=True))
    return values, gradients


@jit_with_trace_cache()
def _differentiate_options_by_row(
    coordinates: Coordinates, point: Point, lotteries: Menus, option_kinds: jax.Array
) -> tuple[jax.Array, jax.Array]:
    row_count = len(option_kinds)
    menus = lotteries._replace(features=np.ones((row_count, 1, 1)))

    def compute_selected_values(shift: jax.Array) -> jax.Array:
        values = _compute_option_values(coordinates, point, menus, shift)[..., 0]
        return (values * (option_kinds[:, None] == jnp.arange(values.shape[1]))).sum(axis=1)

    values, pullback = jax.vjp(compute_selected_values, jnp.zeros((row_count, coordinates.size)))
    return values, pullback(jnp.ones(row_count))[0]
