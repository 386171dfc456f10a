"""NumPyro's NUTS on seulab's density, with its coordinates, initial positions and compiler flags.

A batch of several fits runs under `vmap`, in single precision. Otherwise the chains run one at a
time on each core, with seulab's own mixture of precisions.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
lazy import jax
lazy import jax.numpy as jnp
lazy from numpyro.infer.hmc import hmc

from peers.protocol import CHAIN_COUNT, DRAW_COUNT
from peers.streams import run_streams
from seulab.inference.protocol import Draws, Position
from seulab.model.posterior.traits import compute_traits
from seulab.runtime.workers import JaxConfig
lazy from seulab.model import count_likelihood
lazy from seulab.model.posterior.choice_posterior import build_posterior

#: With this information about an effect, its coordinate is nearly centred; see `Centring`.
_CENTRED_INFORMATION = 100
#: Above this gradient cost, unrolled loops are slow on a single fit's few chains.
_MAX_UNROLLED_COST = 3000


def open_peer(task):
    """See `peers.protocol`."""
    is_large = compute_traits(task.posterior_spec).gradient_cost > _MAX_UNROLLED_COST

    def run_tuning(tuning, limits):
        is_narrow = is_large and tuning.batch_fit_count == 1
        jax_config = JaxConfig(disable_loop_unrolling=is_narrow, thread_count=task.cores_per_fit)
        return run_streams(task, _prepare_batches, jax_config, tuning, limits)

    return nullcontext(run_tuning)


def _prepare_batches(task, datasets, tuning):
    is_vectorized = tuning.batch_fit_count > 1
    jax.config.update("jax_enable_x64", not is_vectorized)
    posterior, rng = build_posterior(task.posterior_spec), np.random.default_rng(datasets[0].number)
    program = None

    def sample_chains(inputs):
        if is_vectorized:
            return jax.device_get(program(*inputs))
        with ThreadPoolExecutor(task.cores_per_fit) as executor:
            chains = executor.map(lambda *chain: jax.device_get(program(*chain)), *inputs)
            return jax.tree.map(lambda *arrays: np.stack(arrays), *chains)

    def convert_batch(batch, result):
        batch_values, is_divergent = result
        for index, dataset in enumerate(batch):
            chains = slice(index * CHAIN_COUNT, (index + 1) * CHAIN_COUNT)
            values = {
                name: np.moveaxis(np.concatenate(array[chains]), 0, -1)
                for name, array in batch_values.items()
            }
            flags = is_divergent[chains]
            yield dataset, Draws(posterior.constrain_fn(rng, values), flags, flags.mean())

    fit_count = min(tuning.batch_fit_count, len(datasets))
    for start in range(0, len(datasets) - fit_count + 1, fit_count):
        batch = datasets[start : start + fit_count]
        counts = np.repeat([dataset.counts for dataset in batch], CHAIN_COUNT, axis=0)
        keys = jax.random.split(jax.random.key(batch[0].number), len(counts))
        initial = posterior.init_fn(rng, batch[0].counts, len(counts))
        global_, local = initial.position
        positions = np.vstack([global_, local.reshape(-1, len(counts))]).T
        inputs = keys, jnp.asarray(positions), np.float32(counts)
        if program is None:
            run_chain = _build_chain_runner(posterior, initial, tuning)
            program = _compile_chains(run_chain, inputs, is_vectorized)
        yield partial(sample_chains, inputs), partial(convert_batch, batch)


def _build_centring(posterior, initial, centred_links):
    """Return the initial `Centring`, with the subject effects of `centred_links` centred."""
    parameterization, centring = posterior.parameterization, initial.reparameterization
    information = centring.information.copy()
    for regression in parameterization.spec.regressions:
        if regression.link.name in centred_links and regression.has_subject_effects:
            start = parameterization.effect_starts[regression.link.name]
            width = regression.link.get_entry_count(parameterization.sizes)
            information[:, start : start + width] = _CENTRED_INFORMATION
    estimate = centring.estimate.copy()
    if "alpha" in centred_links and information.size:  # Start near the prior's median.
        estimate[:, parameterization.effect_starts["alpha"]] = 2
    centring = centring._replace(estimate=estimate, information=information, coupling=None)
    return jax.tree.map(lambda array: np.float32(array[..., None]), centring)


def _build_chain_runner(posterior, initial, tuning):
    """Return a function from a key, a flat position and counts to one chain's draws."""
    global_size, local_shape = len(initial.position.global_), initial.position.local.shape[:-1]
    centring = _build_centring(posterior, initial, tuning.centred_links)

    def compute_potential(x, observations):
        x = x.astype(np.float32)
        position = Position(x[:global_size, None], x[global_size:].reshape(*local_shape, 1))
        info = posterior.logdensity_fn(position, observations, centring, 1.0)
        return -info.density[0], jax.tree.map(lambda array: array[..., 0], info.values)

    def run_chain(key, x, counts):
        observations = posterior.prepare_observations(counts[..., None])
        init_kernel, sample_kernel = hmc(lambda x: compute_potential(x, observations)[0])
        state = init_kernel(
            x,
            tuning.warmup_count,
            step_size=0.1,
            dense_mass=tuning.mass_matrix == "dense",
            target_accept_prob=tuning.target_acceptance,
            max_tree_depth=tuning.max_tree_depth,
            rng_key=key,
        )

        def run_transition(state, _):
            state = sample_kernel(state)
            return state, (compute_potential(state.z, observations)[1], state.diverging)

        _, trace = jax.lax.scan(run_transition, state, length=tuning.warmup_count + DRAW_COUNT)
        return jax.tree.map(lambda array: jnp.asarray(array)[-DRAW_COUNT:], trace)

    return run_chain


def _compile_chains(run_chain, inputs, is_vectorized):
    if not is_vectorized:
        return jax.jit(run_chain).lower(*(array[0] for array in inputs)).compile()

    def evaluate_fast_form(evaluate, values, half_range, _, dtype):
        weights = count_likelihood._compute_weights(values, half_range, values.dtype)
        return evaluate(count_likelihood._mask_weights, weights).astype(dtype)

    # Under `vmap` a conditional evaluates every branch, so keep only the likelihood's fast form.
    with mock.patch.object(count_likelihood, "_evaluate_cheapest_form", evaluate_fast_form):
        return jax.jit(jax.vmap(run_chain)).lower(*inputs).compile()
