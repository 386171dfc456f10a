"""Simulate from the model: draw true parameter values, and choices given their probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.model.components.state import TruthSampler
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.priors import Truth
lazy from seulab.model.prediction import Prediction


@dataclass(frozen=True)
class BatchSampler(TruthSampler):
    """A `TruthSampler` whose sources may be arrays, with a last axis over the batch."""

    #: If it is set, all variates come from this one stream. That is faster for a large batch, but
    #: a draw then depends on the batch's size.
    rng: np.random.Generator | None = None

    def draw_uniform(self, name: str, *shape: int) -> FloatArray:
        if self.rng is None:
            return super().draw_uniform(name, *shape)
        return self.rng.random((*shape, len(self.replicates)))

    def draw(self, name: str, *shape: int) -> FloatArray:
        if isinstance(source := self.sources[name], np.ndarray):
            return np.broadcast_to(source, (*shape, len(self.replicates))).copy()
        return super().draw(name, *shape)


def build_truth_sampler(
    posterior_spec: PosteriorSpec,
    truth: Truth,
    seed: int,
    replicates: Sequence[int],
    rng: np.random.Generator | None = None,
) -> BatchSampler:
    """Return the sampler of `truth`, and of the priors for the keys that it does not set."""
    sizes = {**posterior_spec.sizes, "feature": posterior_spec.problems.D}
    overrides = {name: value for name, value in truth if value is not None}
    sources = dict(posterior_spec.priors) | overrides
    if "delta_concentration" in overrides:
        sources["delta"] = None
    matrices, cell_block = posterior_spec.design_matrices, posterior_spec.cell_block
    return BatchSampler(sources, sizes, matrices, cell_block, seed, replicates, rng)


def draw_truths(
    posterior_spec: PosteriorSpec, truth: Truth, seed: int, replicates: Sequence[int]
) -> dict[str, FloatArray]:
    """Draw the parameters of these `replicates`, as in `ParameterValues`."""
    sampler = build_truth_sampler(posterior_spec, truth, seed, replicates)
    return draw_parameters(posterior_spec, sampler)


def draw_parameters(posterior_spec: PosteriorSpec, sampler: TruthSampler) -> dict[str, FloatArray]:
    """Draw every parameter of the model from `sampler`, as in `ParameterValues`."""
    values: dict[str, FloatArray] = {}
    for component in posterior_spec.spec.components:
        for parameter in component.parameters:
            if parameter.prior:
                draws = sampler.draw(parameter.name, parameter.get_size(sampler.sizes))
                values |= parameter.constrain(parameter.prior.apply_link(draws), values)
        values |= component.draw_truths(sampler, values)
    return values


def simulate_choices(
    posterior_spec: PosteriorSpec,
    prediction: Prediction,
    uniform: FloatArray,
    draw_copy_variates: Callable[[], FloatArray],
) -> IntArray:
    """Return draws x problems of choices, from a marginal `prediction` and `uniform` variates.

    If a choice may copy an earlier one, `draw_copy_variates` supplies as many variates again.
    """
    problems, slot = posterior_spec.problems, posterior_spec.aggregation.slot
    log_probabilities = problems.slot_layout.arrange_slots(prediction.log_probabilities, slot)
    chosen = problems.slot_layout.sample_choices(np.exp(log_probabilities), uniform)
    if prediction.copy_probabilities is None:
        return chosen
    probabilities = prediction.copy_probabilities[slot[problems.starts]].T
    return posterior_spec.repeats.copy_choices(chosen, probabilities, draw_copy_variates())
