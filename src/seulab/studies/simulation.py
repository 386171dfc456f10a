"""Simulate a study's replicates: draw truths, and then choices under each truth."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, product
from typing import NamedTuple

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.problems import Problems
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.simulation import simulate_choices
from seulab.runtime.random_streams import create_rng
from seulab.studies.study import Study

#: Truths are evaluated in batches of this size, so that rounding is the same in any block.
_BATCH_SIZE = 8


class Replicate(NamedTuple):
    """One simulated decision maker, or set of cells, and its choices."""

    number: int
    #: As in `ParameterValues`, with a batch axis of length 1.
    truth: dict[str, FloatArray]
    #: The index of the chosen member of each problem's menu.
    chosen: IntArray
    #: The marginal choice probability of each entry of `Problems.members`.
    probabilities: FloatArray
    #: cells x alternatives: the expected utilities.
    eta: FloatArray
    #: The expected utility of each entry of `Problems.members`.
    slot_eta: FloatArray


def draw_study_truths(study: Study, numbers: Sequence[int], seed: int) -> dict[str, FloatArray]:
    """Draw the true parameters of the replicates with these `numbers`, on the last axis."""
    return study.draw_truths(seed, numbers)


def simulate_replicates(
    study: Study, numbers: Sequence[int], generator: PosteriorSpec | None = None
) -> Iterator[Replicate]:
    """Simulate the replicates with these `numbers`. Each depends on its number and the seed.

    `generator` defaults to the study's.
    """
    generator, seed = generator or study.generator, study.seed
    problems, aggregation = generator.problems, generator.aggregation
    groups = _group_problems(problems)

    def draw_uniform(stream: str, batch: Sequence[int]) -> FloatArray:
        uniform = np.zeros((_BATCH_SIZE, len(problems.sizes)))
        for (index, number), (key, members) in product(enumerate(batch), groups.items()):
            uniform[index, members] = create_rng(seed, stream, number, key).random(len(members))
        return uniform

    for batch in batched(numbers, _BATCH_SIZE, strict=False):
        padded_batch = batch + batch[:1] * (_BATCH_SIZE - len(batch))
        values = study.draw_truths(seed, padded_batch, generator)
        prediction = generator.predict(values)
        uniform, draw_copies = (
            draw_uniform("choices", batch),
            partial(draw_uniform, "copies", batch),
        )
        chosen = simulate_choices(generator, prediction, uniform, draw_copies)
        probabilities = np.exp(prediction.log_probabilities.T[:, aggregation.slot])
        if prediction.copy_probabilities is not None:
            prediction = generator.predict(values, chosen)
        eta, log_probabilities = prediction.eta, prediction.log_probabilities
        chosen_slots = aggregation.get_chosen_slots(chosen)
        values["log_lik"] = np.take_along_axis(log_probabilities.T, chosen_slots, 1).sum(axis=1)
        for index, number in enumerate(batch):
            truth = {name: array[..., index : index + 1] for name, array in values.items()}
            slot_eta = prediction.slot_eta[aggregation.slot, index]
            yield Replicate(
                number, truth, chosen[index], probabilities[index], eta[..., index], slot_eta
            )


def _group_problems(problems: Problems) -> dict[int, IntArray]:
    """Group problems by cell and kind, so that adding some changes no other's variate."""
    keys = 2 * problems.cell + problems.all_risky
    order = np.argsort(keys, kind="stable")
    distinct_keys, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct_keys.tolist(), np.split(order, starts[1:]), strict=True))
