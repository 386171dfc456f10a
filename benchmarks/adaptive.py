"""The time between two adaptive trials: `record_choice` and then `select_trial`.

./run python benchmarks/adaptive.py

Each row has 500 candidates, and three simulated subjects who answer 200 trials.
"""

import time

import numpy as np

from seulab import AdaptiveExperiment

SUBJECT_COUNT, TRIAL_COUNT = 3, 200
_GAMBLES = {"N": 100, "lotteries": ["gains", "losses", "mixed"]}
_PRIORS = {"alpha": "lognormal(3, 0.5)"}
STUDIES = {
    "3 parameters: α, δ; menus of 2 to 5": {"model": "m_1", "design": {"N": 40, "K": 4, "S": 30}},
    "5 parameters: α, r, λ, g, g⁻": {
        "model": "m_1",
        "include": ["power_utility", "tk_weighting"],
        "design": _GAMBLES,
    },
    "8 parameters: those, b, ε, ρ": {
        "model": "auto",
        "include": ["tk_weighting"],
        "design": _GAMBLES,
    },
}


def choose_row(menu, rng):
    """Answer with noise, by the expected amount or the expected rank of the consequence."""
    probabilities = menu.filter(regex=r"^p\d").to_numpy()
    amounts = menu.filter(regex=r"^x\d").to_numpy() / 200
    utilities = amounts if amounts.size else np.linspace(0, 1, probabilities.shape[1])
    values = 20 * np.nansum(probabilities * utilities, axis=1)
    return np.argmax(values + rng.gumbel(size=len(menu)))


def measure_subject(study, seed):
    """Return the seconds of the set-up, of each step between trials, and of the last summary."""
    start = time.perf_counter()
    experiment, rng = AdaptiveExperiment(study, seed), np.random.default_rng(seed)
    setup_seconds, menu, steps = time.perf_counter() - start, experiment.select_trial(), []
    for _ in range(TRIAL_COUNT):
        index, start = choose_row(menu, rng), time.perf_counter()
        experiment.record_choice(index)
        menu = experiment.select_trial()
        steps.append(time.perf_counter() - start)
    start = time.perf_counter()
    experiment.get_summary()
    return setup_seconds, steps, time.perf_counter() - start


if __name__ == "__main__":
    for name, study in STUDIES.items():
        runs = [measure_subject(study | {"priors": _PRIORS}, seed) for seed in range(SUBJECT_COUNT)]
        setup_seconds, steps, summary_seconds = map(np.array, zip(*runs, strict=True))
        print(
            f"{name:38} median {1000 * np.median(steps):.1f} ms, "
            f"95% {1000 * np.quantile(steps, 0.95):.1f} ms, max {1000 * steps.max():.1f} ms; "
            f"set-up {np.median(setup_seconds):.1f} s, summary {np.median(summary_seconds):.1f} s",
            flush=True,
        )
