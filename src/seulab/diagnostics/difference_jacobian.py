"""The Jacobian of the differences in value that a design's choices reveal, at a generic point.

Choice probabilities depend only on differences within menus. The Fisher information therefore
has the same null space as the differences between each option and one reference option in its
connected component, and those take one row per option, however many menus there are.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from seulab.arrays import FloatArray, IntArray
from seulab.model.aggregation import describe_lotteries
from seulab.model.menus import Menus
from seulab.model.posterior_spec import PosteriorSpec
from seulab.runtime.random_streams import create_rng
lazy from seulab.model.jacobian import Coordinates, Point, differentiate_options_by_row

#: The number of matrix entries that are computed at a time.
_CHUNK_SIZE = 1_000_000


def find_reference_options(menus: Menus) -> IntArray:
    """Return, for each flattened option index, the first option in its connected component."""
    size, first_options = menus.offered.size, menus.slot_option[menus.starts]
    edges = (first_options[menus.slot_menu], menus.slot_option)
    graph = sparse.coo_array((np.ones(len(menus.slot_option)), edges), (size, size))
    labels = connected_components(graph, directed=False)[1]
    return np.asarray(np.unique(labels, return_index=True)[1][labels])


class DifferenceJacobian:
    """A block of rows for each cell, computed on demand.

    The columns are those of `Coordinates`, with two changes that leave the same null space. Beta
    has columns only for its contrasts, and a proportional omega is parameterised as a free one.
    Choice terms and trial-level coefficients have none; see `term_identifiability`.
    """

    def __init__(self, posterior_spec: PosteriorSpec) -> None:
        self._posterior_spec = posterior_spec
        problems, D = posterior_spec.problems, posterior_spec.D
        self._references = find_reference_options(posterior_spec.aggregation.menus)
        is_reference = self._references == np.arange(len(self._references))
        self._has_row = ~is_reference.reshape(problems.cell_count, -1)
        #: The number of rows in each cell's block.
        self.row_counts = self._has_row.sum(axis=1)
        value_terms = tuple(term.name for term in posterior_spec.spec.value_terms)
        spec = posterior_spec.spec._replace(include=value_terms, regressions=())
        if spec.has_omega and "kappa" not in spec.fixed:
            spec = spec._replace(omega="free")
        # With one feature, beta's K columns are those of an alternative's belief logits.
        sizes = {**posterior_spec.parameter_index.sizes, "feature": 1}
        self._coordinates = Coordinates.build(spec, sizes)
        zeros = {p.name: np.zeros((1, 1)) for p in self._coordinates.parameters}
        self._linked = zeros | _draw_value_parameters(posterior_spec)
        #: The parameter family of each column.
        self.families = np.array(
            [*self._coordinates.families[: -problems.K], *["beta"] * ((problems.K - 1) * D)]
        )
        features = problems.features[:, :D]
        scales = np.sqrt(np.einsum("rd,rd->d", features, features) / max(problems.R, 1))
        self._feature_scales = np.where(scales > 0, scales, 1)

    def iterate_chunks(self, cell: int) -> Iterator[FloatArray]:
        """Yield the rows of one cell's block, a bounded number at a time."""
        offset, options = cell * self._has_row.shape[1], np.flatnonzero(self._has_row[cell])
        chunk_row_count = max(1, _CHUNK_SIZE // len(self.families))
        for start in range(0, len(options), chunk_row_count):
            chunk = options[start : start + chunk_row_count]
            references, inverse = np.unique(self._references[offset + chunk], return_inverse=True)
            evaluated_options = np.append(chunk, references - offset)
            gradients = self.differentiate_values(cell, evaluated_options)[1]
            rows, reference_rows = np.split(gradients, [len(chunk)])
            rows -= reference_rows[inverse]
            yield rows

    def _draw_parameters(self, cell: int) -> tuple[FloatArray, FloatArray]:
        """Return a cell's beta, as D x K for features with a root mean square of 1, and its delta.

        Sensitivities are 1.
        """
        posterior_spec = self._posterior_spec
        spec, K, D = posterior_spec.spec, posterior_spec.problems.K, posterior_spec.D
        concentrations = [20.0] * posterior_spec.sizes["increment"]
        beta = create_rng(cell * spec.cell_beta, "generic beta").standard_normal((D, K))
        delta = create_rng(cell * spec.cell_delta, "generic delta").dirichlet(concentrations)
        if "delta" in spec.fixed:
            delta = np.divide(posterior_spec.priors.delta, sum(posterior_spec.priors.delta))
        return beta / np.sqrt(max(D, 1)), delta

    def differentiate_values(self, cell: int, options: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the value of each of a cell's `options`, and its gradient."""
        beta, delta = self._draw_parameters(cell)
        problems, aggregation = self._posterior_spec.problems, self._posterior_spec.aggregation
        K, D = problems.K, self._posterior_spec.D
        members = aggregation.pool_index[cell, options]
        is_uncertain = members < problems.R
        features = np.zeros((len(options), D))
        features[is_uncertain] = problems.features[members[is_uncertain], :D] / self._feature_scales
        lotteries = np.zeros((len(options), K))
        rounded = problems.lotteries[members[~is_uncertain] - problems.R]
        lotteries[~is_uncertain] = rounded / rounded.sum(axis=1, keepdims=True)
        # A cell's options are its uncertain alternatives, and then its lotteries once or more.
        lottery_offsets = options - aggregation.menus.features.shape[1]
        lottery_count = max(aggregation.menus.lotteries.shape[1], 1)
        option_kinds = np.where(is_uncertain, 0, 1 + lottery_offsets // lottery_count)

        described = Menus.from_alternatives()
        if self._coordinates.spec.value_terms:
            indices = np.where(is_uncertain, problems.offered_lotteries[0], members - problems.R)
            described = describe_lotteries(problems, self._coordinates.spec, indices[:, None])
        point = Point(self._linked, delta[None, :, None], (features @ beta)[..., None, None])
        values, gradients = differentiate_options_by_row(
            self._coordinates, point, described._replace(lotteries=lotteries[:, None]), option_kinds
        )
        # By the chain rule, a contrast's gradient is its logit's gradient times the features.
        contrast_columns = (column[:, None] * features for column in gradients[:, 1 - K :].T)
        return values, np.hstack([gradients[:, :-K], *contrast_columns])


def _draw_value_parameters(posterior_spec: PosteriorSpec) -> dict[str, FloatArray]:
    """Return the value terms' entries of `Point.linked`: fixed, or near their priors' medians."""
    linked = {}
    for name in (p.name for term in posterior_spec.spec.value_terms for p in term.parameters):
        prior, rng = getattr(posterior_spec.priors, name), create_rng(0, f"generic {name}")
        linked[name] = prior.location + min(prior.scale, 1) * rng.uniform(-0.5, -0.2, (1, 1, 1))
    return linked
