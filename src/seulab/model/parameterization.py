"""The unconstrained coordinates in which the posterior is sampled.

Two choices matter, and neither changes the posterior.

* Beta's mean row is exactly its prior, and is left out. The rest rotates with delta; see
  `rotated_basis`.
* In a hierarchy, a cell's effects are centred as far as its data are informative; see `centring`.
"""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from seulab.inference.protocol import Position
from seulab.model import rotated_basis
from seulab.model.parameters import DimensionSizes
from seulab.model.priors import Priors
from seulab.model.spec import ModelSpec
from seulab.model.utilities import compute_delta_scale

#: The cost of coupling a block's effects is quadratic in their number.
_MAX_COUPLED_EFFECT_COUNT = 32


class Parameterization(NamedTuple):
    """The model and the sizes that determine the coordinates."""

    spec: ModelSpec
    sizes: DimensionSizes

    @property
    def K(self) -> int:
        """The number of consequences."""
        return self.sizes["consequence"]

    @property
    def D(self) -> int:
        """The number of features that affect any choice."""
        return self.sizes["feature"]

    @property
    def effect_count(self) -> int:
        """The number of random effects in each block."""
        return self.get_block_sizes()[1].get("effects", 0)

    @property
    def couples_effects(self) -> bool:
        """Whether a block's effects are centred together, which pays for value terms' effects."""
        is_small = 1 < self.effect_count <= _MAX_COUPLED_EFFECT_COUNT
        return bool(self.spec.value_terms) and is_small and not self.D

    @property
    def scales_loss_aversion(self) -> bool:
        """Whether the effects on log lambda are centred in units of the subject's curvature.

        That quotient is the log of the gain that offsets a unit loss. Choices determine it far
        better than either parameter, whose ridge is curved.
        """
        regressions = map(self.spec.get_regression, ("curvature", "loss_aversion"))
        return self.couples_effects and all(r and r.has_subject_effects for r in regressions)

    @property
    def effect_starts(self) -> dict[str, int]:
        """The index of each link's first random effect within a block, in ascending order."""
        regressions = sorted(self.spec.regressions, key=lambda r: r.link.name != "curvature")
        counts = [r.get_coordinate_sizes(self.sizes)[1].get("effects", 0) for r in regressions]
        starts = accumulate(counts, initial=0)
        return {r.link.name: start for r, start in zip(regressions, starts, strict=False)}

    def get_block_sizes(self) -> tuple[dict[str, int], dict[str, int]]:
        """Return the size of each block of global coordinates, and of each block's local ones.

        Delta is the first global block and beta, if cells have their own, the first local one.
        """
        global_sizes: dict[str, int] = {}
        local_sizes: dict[str, int] = {"beta": 0} if self.spec.cell_beta else {}
        for _, component in self.spec.steps:
            for totals, sizes in zip(
                (global_sizes, local_sizes), component.get_coordinate_sizes(self.sizes), strict=True
            ):
                totals |= {name: totals.get(name, 0) + size for name, size in sizes.items()}
        scalars = [
            parameter for parameter in self.spec.get_parameters(self.sizes) if parameter.prior
        ]
        return global_sizes | {p.name: p.get_size(self.sizes) for p in scalars}, local_sizes

    @property
    def shapes(self) -> Position:
        """The shapes of a position, without the batch axis."""
        global_size, local_size = (sum(sizes.values()) for sizes in self.get_block_sizes())
        return Position((global_size,), (self.sizes["block"], local_size))

    def split(self, position: Position) -> dict[str, Any]:
        """Split a position into named views, each blocks (or 1) x size x batch."""
        parts: dict[str, Any] = {}
        for array, sizes in zip(
            (position.global_[None], position.local), self.get_block_sizes(), strict=True
        ):
            # The gradient of one split is far quicker than those of several slices.
            views = array.__array_namespace__().split(array, [*accumulate(sizes.values())][:-1], 1)
            parts |= dict(zip(sizes, views, strict=False))
        return parts

    def join(self, parts: Mapping[str, Any]) -> Position:
        """Undo `split`."""
        xp, batch_size = parts["delta"].__array_namespace__(), parts["delta"].shape[-1]
        global_parts, local_parts = (
            [parts[name] for name in sizes] for sizes in self.get_block_sizes()
        )
        empty = xp.zeros((self.sizes["block"], 0, batch_size), parts["delta"].dtype)
        return Position(
            xp.concat(global_parts, axis=1)[0], xp.concat([empty, *local_parts], axis=1)
        )

    def reshape_beta(self, coordinates: Any) -> Any:
        """View beta's coordinates as cells (or 1) x (K - 1) x D x batch."""
        return rotated_basis.reshape_coordinates(coordinates, self.K)


def compute_prior_scales(parameterization: Parameterization, priors: Priors) -> Position:
    """Return roughly the prior SD of each coordinate, with a batch axis of length 1."""
    scales = Position(*(np.ones((*shape, 1)) for shape in parameterization.shapes))
    parts = parameterization.split(scales)
    parts["beta"] *= priors.beta_sd
    parts["delta"] *= compute_delta_scale(max(priors.delta_concentration, 0.5))
    return scales
