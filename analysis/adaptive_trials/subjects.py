"""Simulate one subject's answers to adaptive trials or to a list, and score the posterior."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from seulab.model.menu_evaluator import DisplayedMenus
from seulab.planning.adaptive.design import AdaptiveDesign
from seulab.planning.adaptive.procedure import AdaptiveState
from seulab.runtime.random_streams import create_rng

SEED = 2027


class SimulatedSubject:
    """A draw from the prior. Designs with the same model give a `replicate` the same truth."""

    def __init__(self, design: AdaptiveDesign, replicate: int) -> None:
        self.design, self.replicate = design, replicate
        self.values = design.to_values(design.prior.draw(create_rng(SEED, "truth", replicate), 1))
        self._rng = create_rng(SEED, "choices", replicate)

    def answer_trials(
        self, trial_counts: Sequence[int], menus: Sequence[list[int]] | None = None
    ) -> Iterator[AdaptiveState]:
        """Yield the state after each of `trial_counts` of the `menus`, or of adaptive trials."""
        state = AdaptiveState.start(self.design, self.replicate)
        for index in range(max(trial_counts)):
            menu = state.select_menu() if menus is None else menus[index]
            advance = state.record_choice if menus is None else state.add_choice
            state = advance(menu, self._choose(state.display_menu(menu)))
            if state.trial_count in trial_counts:
                yield state

    def score_posterior(self, state: AdaptiveState, names: Sequence[str]) -> list[dict[str, Any]]:
        """Return a row for each of the rows or families `names`; ``log_NAME`` is a logarithm."""
        index = self.design.posterior_spec.parameter_index
        log_likelihood = self.design.evaluator.compute_log_likelihood(
            self.values, state.menus, state.chosen
        )
        truths = index.stack({**self.values, "log_lik": log_likelihood})
        table = dict(zip(index.names, np.hstack([truths, state.posterior_draws]), strict=True))
        for name in names:
            if name not in table and name.startswith("log_"):
                table[name] = np.log(table[name.removeprefix("log_")])
        rows = []
        for name in (key for key in table if key.partition("[")[0] in names):
            truth, draws = table[name][0], table[name][1:]
            rows.append(
                {
                    "replicate": self.replicate,
                    "trials": state.trial_count,
                    "parameter": name,
                    "error": draws.mean() - truth,
                    "sd": draws.std(),
                    "width": np.ptp(np.quantile(draws, [0.05, 0.95])),
                    "rank": (draws < truth).mean(),
                }
            )
        return rows

    def _choose(self, menu: DisplayedMenus) -> int:
        probabilities = self.design.evaluator.compute_probabilities(self.values, menu)[0, :, 0]
        probabilities = probabilities.astype(float)
        return int(self._rng.choice(len(probabilities), p=probabilities / probabilities.sum()))
