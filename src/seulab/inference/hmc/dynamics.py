"""Isokinetic Hamiltonian dynamics, in coordinates where the mass matrix is the identity.

At high sensitivity the log density has plateaus and steep slopes. Standard HMC accelerates
without bound when a step ends on such a slope; at constant speed it only changes direction. These
are the dynamics of BlackJAX's `adjusted_mclmc`, whose momentum update the tests compare with this
one. BlackJAX handles one chain, and `vmap` would not keep the batch axis last.
"""

import jax
import jax.numpy as jnp

from seulab.arrays import Array
from seulab.inference.protocol import Position

#: The momentum has this many further components, which have no position and are not stored.
#: Without them it could not change direction in a one-dimensional posterior.
AUXILIARY_DIMENSION = 2


def sample_momentum(normal: Position, uniform: Array) -> Position:
    """Return a momentum with a uniform direction, from standard normal and uniform variates."""
    # Chi-squared, with AUXILIARY_DIMENSION degrees of freedom.
    auxiliary_squared_norm = -2 * jnp.log1p(-uniform)
    squared_norm = _compute_dot_product(normal, normal) + auxiliary_squared_norm
    scale = jnp.sqrt(_get_dimension(normal) / squared_norm)
    return Position(scale * normal.global_, scale * normal.local)


def update_momentum(
    momentum: Position, gradient: Position, duration: Array
) -> tuple[Position, Array]:
    """Integrate under a constant `gradient`; return the momentum and the kinetic energy change."""
    dimension = _get_dimension(momentum)
    speed = dimension**0.5
    gradient_norm = jnp.sqrt(_compute_dot_product(gradient, gradient)) + 1e-20
    cosine = jnp.clip(_compute_dot_product(momentum, gradient) / (speed * gradient_norm), -1, 1)
    impulse = duration * speed * gradient_norm / (dimension - 1)
    decay = jnp.exp(-impulse)
    normalizer = (1 + cosine + (1 - cosine) * decay**2) / 2
    momentum_weight = decay / normalizer
    gradient_weight = (
        speed * (1 - decay) * (1 + decay + cosine * (1 - decay)) / (2 * gradient_norm * normalizer)
    )
    updated = jax.tree.map(
        lambda p, g: momentum_weight * p + gradient_weight * g, momentum, gradient
    )
    return updated, (dimension - 1) * (impulse + jnp.log(normalizer))


def _get_dimension(momentum: Position) -> int:
    """Return the number of components of `momentum`, which is also its squared norm."""
    block_count, block_size, _ = momentum.local.shape
    return int(len(momentum.global_) + block_count * block_size + AUXILIARY_DIMENSION)


def _compute_dot_product(a: Position, b: Position) -> jax.Array:
    return jnp.asarray(
        (a.global_ * b.global_).sum(axis=0) + (a.local * b.local).sum(axis=1).sum(axis=0)
    )
