"""The choice model's implementation of `inference.protocol.Posterior`. See `Blocks`."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from seulab.arrays import Array, IntArray
from seulab.inference.dtypes import cast_tree
from seulab.inference.long_tail import get_max_log_sensitivity
from seulab.inference.protocol import (
    DensityInfo,
    InitialState,
    Position,
    Posterior,
    PyTree,
    WarmupWindow,
)
from seulab.model import rotated_basis
from seulab.model.centring import Centring, Effects
from seulab.model.log_density import (
    ModelData,
    build_model_data,
    build_parameterization,
    compute_beta_basis,
    compute_log_density,
)
from seulab.model.parameterization import Parameterization, compute_prior_scales
from seulab.model.posterior import jumps
from seulab.model.posterior.reparameterization import (
    apply_centring,
    estimate_centring,
)
from seulab.model.posterior.traits import has_block_modes
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.trial_likelihood import arrange_observations

#: The SD of the initial positions, as a fraction of the initial scales.
_INITIAL_SPREAD = 0.3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ChoicePosterior(Posterior):
    """The posterior of a `PosteriorSpec`, for any choice counts."""

    parameterization: Parameterization = field(metadata={"static": True})
    allows_long_tail: bool = field(metadata={"static": True})
    has_relabelled_modes: bool = field(metadata={"static": True})
    model_data: ModelData
    #: The initial guess of each coordinate's SD.
    scales: Position
    beta_sd: np.ndarray
    choice_count: np.ndarray

    def prepare_observations(self, observations: Array) -> PyTree:
        """Lay out the counts on the grids, if the per-trial form reads them."""
        if self.parameterization.spec.has_linear_likelihood:
            return observations
        return arrange_observations(self.model_data.menus, jnp.asarray(observations))

    def logdensity_fn(
        self,
        position: Position,
        observations: PyTree,
        reparameterization: Centring,
        inverse_temperature: Array,
    ) -> DensityInfo:
        """Evaluate the log density. `auxiliary` is the mean, scale and score of the effects."""
        info = compute_log_density(
            self.parameterization,
            position,
            observations,
            reparameterization,
            self.model_data,
            jnp.asarray(inverse_temperature),
        )
        return DensityInfo(
            info.density,
            info.block_density,
            get_max_log_sensitivity(info.values),
            info.values,
            None if info.effects is None else tuple(info.effects),
        )

    def init_fn(
        self, rng: np.random.Generator, observations: IntArray, chain_count: int
    ) -> InitialState:
        """Draw positions near the centre of the prior, with non-centred effects."""
        parameterization, scales = self.parameterization, cast_tree(self.scales, float)
        position = Position(
            *(_INITIAL_SPREAD * s * rng.normal(size=(*s.shape[:-1], chain_count)) for s in scales)
        )
        zeros = np.zeros((parameterization.shapes.local[0], parameterization.effect_count))
        coupling = zeros[..., None] * zeros[:, None] if parameterization.couples_effects else None
        step_size = float(1 / np.sqrt(4 + self.choice_count))
        return InitialState(position, scales, step_size, Centring(zeros, zeros, coupling))

    def constrain_fn(
        self, rng: np.random.Generator, values: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Replace `contrasts` by `beta`, whose mean row is drawn from its prior."""
        values = dict(values)
        beta = values["beta"] = rotated_basis.center_rows(values.pop("contrasts"))
        normal = rng.standard_normal(beta[:, 0].shape, np.float32)
        rotated_basis.add_mean_row(beta, normal, float(self.beta_sd))
        return values

    @property
    def coupled_size(self) -> int:
        """The number of coordinates of delta, unless centring already separates it from the blocks.

        Each block's estimated coupling has noise, whose sum over many blocks would slow delta.
        """
        regression = self.parameterization.spec.get_regression("delta")
        is_centred = regression is not None and regression.has_subject_effects
        size = self.parameterization.sizes["increment_contrast"]
        return 0 if is_centred and not self.has_block_modes else size

    @property
    def has_jumps(self) -> bool:
        """Whether sensitivity may have a long upper tail, or an exponent a second mode."""
        return self.allows_long_tail or bool(jumps.list_reflected_names(self.parameterization.spec))

    @property
    def has_block_jumps(self) -> bool:
        """Whether each block has a random effect on alpha."""
        regression = self.parameterization.spec.get_regression("alpha")
        return self.has_jumps and regression is not None and regression.has_subject_effects

    @property
    def has_block_modes(self) -> bool:
        """Whether each block is one cell, with its own beta."""
        return has_block_modes(self.parameterization.spec, self.parameterization.sizes)

    @property
    def has_symmetry_moves(self) -> bool:
        """Whether swapping two rows of beta may lead to another mode."""
        return (self.has_block_modes or self.has_relabelled_modes) and self.parameterization.K > 2

    def propose_jump(
        self,
        position: Position,
        info: DensityInfo,
        reparameterization: Centring,
        iteration: Array,
        uniform: Array,
    ) -> Position:
        """Shift log sensitivity, or reflect an exponent; see `jumps`."""
        arguments = self.parameterization, self.model_data.priors, position
        if not self.has_block_jumps:
            return jumps.propose_single_level_jump(*arguments, iteration, uniform[0])
        scale, by_cell = Effects(*info.auxiliary).scale, iteration % 2 == 1
        return jumps.propose_hierarchical_jump(
            *arguments, reparameterization, scale, by_cell, uniform
        )

    def propose_symmetry_move(
        self, position: Position, info: DensityInfo, iteration: Array
    ) -> Position:
        """Swap two adjacent rows of each beta. Successive iterations take each pair."""
        parameterization = self.parameterization
        coordinates = parameterization.split(position)
        beta = coordinates["beta"]
        reflected = rotated_basis.reflect_coordinates(
            compute_beta_basis(parameterization, jax.tree.map(jnp.asarray, info.values)),
            parameterization.reshape_beta(beta),
            iteration % (parameterization.K - 1),
        )
        return parameterization.join(coordinates | {"beta": reflected.reshape(beta.shape)})

    def reparameterize(
        self, window: WarmupWindow, current: Centring, target: Centring | None
    ) -> tuple[Centring, Position] | None:
        """Centre each effect as far as its data are informative."""
        if window.info.auxiliary is None:
            return None
        centring = target or estimate_centring(self.parameterization, window, current)
        return centring, apply_centring(self.parameterization, window, centring)

    @property
    def has_whitened_blocks(self) -> bool:
        """Whether the centring allows for the correlations within a block."""
        return self.parameterization.couples_effects


def build_posterior(posterior_spec: PosteriorSpec) -> ChoicePosterior:
    """Build the posterior in single precision, with its model data on the default device."""
    parameterization = build_parameterization(posterior_spec)
    return ChoicePosterior(
        parameterization,
        jumps.allows_long_tail(posterior_spec),
        posterior_spec.has_relabelled_modes,
        jax.device_put(cast_tree(build_model_data(posterior_spec))),
        _compute_initial_scales(posterior_spec, parameterization),
        np.array(posterior_spec.priors.beta_sd),
        np.array(float(len(posterior_spec.problems.sizes))),
    )


def _compute_initial_scales(
    posterior_spec: PosteriorSpec, parameterization: Parameterization
) -> Position:
    """Return the prior SDs, with those of beta reduced until no belief is saturated."""
    priors, features = posterior_spec.priors, posterior_spec.aggregation.menus.features
    scales = compute_prior_scales(parameterization, priors)
    if parameterization.D:
        feature_rms = np.sqrt((features**2).mean(axis=(0, 1)))
        beta_scales = 1 / np.maximum(1 / priors.beta_sd, feature_rms / 2)
        beta = parameterization.split(scales)["beta"]
        beta[..., 0] = np.resize(beta_scales, beta.shape[1])
    return scales
