"""Fits of every kind of model whose draws come from the prior, so that nothing is sampled."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from test_fit_outputs import build_result

from seulab.model.builder import FitSettings
from seulab.model.table_reading import read_model_choices
from seulab.workflows.fit.record import describe_reader_options

#: The conditions of each subject. "cy" lacks two of them.
PAIRED = {"ann": "ABC", "bob": "AB", "cy": "B", "dee": "AC"}
#: Under these priors, few choice probabilities are near 0 or 1.
MILD_CELLS = {"gamma0": "normal(1, 0.3)", "gamma": "normal(0, 0.3)", "sigma": "half-normal(0.5)"}
MILD_ALPHA = {"alpha": "lognormal(1.5, 0.5)"}


def build_menus(kind, cells=PAIRED, problem_count=5, seed=0):
    """Return a long table of menus of 2 and 3, of `kind` lotteries, amounts, features or both."""
    rng, rows = np.random.default_rng(seed), []
    for index, (subject, conditions) in enumerate(cells.items()):
        for condition in conditions:
            for problem in range(problem_count):
                size = 2 + problem % 2
                chosen = rng.integers(size)
                for slot, position in enumerate(rng.permutation(size) + 1):
                    row = {"subject": subject, "condition": condition, "problem": problem}
                    row |= {"position": position, "chosen": int(slot == chosen)}
                    row |= {"age": 20 + 7 * index**2, "dose": 1 + problem % 3, "trial": problem}
                    if kind == "features" or (kind == "both" and (problem + slot) % 3 == 0):
                        row |= {"w1": rng.normal(50, 10), "w2": rng.normal(-3, 0.1)}
                    elif kind == "amounts":
                        p = rng.uniform(0.1, 0.9)
                        row |= {"p1": p, "p2": 1 - p, "ambiguity": rng.choice([0, 0.15])}
                        row |= {"x1": -rng.integers(1, 40), "x2": rng.integers(1, 90)}
                    else:
                        row |= dict(zip(("p1", "p2", "p3"), rng.dirichlet([1] * 3), strict=True))
                    rows.append(row)
    return pd.DataFrame(rows)


#: Each case's arguments of `build_menus`, and its options.
CASES = {
    "paired": (
        ("both",),
        {"formula": ["alpha ~ condition + age + log(dose)", "lapse ~ age"], "priors": MILD_CELLS},
    ),
    "value terms": (("amounts",), {"include": "tk_weighting", "priors": MILD_CELLS}),
    "hierarchical preset": (
        ("features",),
        {"model": "h_m01", "consequences": 3, "predictors": "age"}
        | {"priors": MILD_CELLS | {"beta_sd": 0.02}},
    ),
    "pooled preset": (
        ("both",),
        {"model": "m_3", "formula": "alpha ~ condition + C(dose)"}
        | {"priors": MILD_ALPHA | {"beta_sd": 0.02}},
    ),
    "fixed": (
        ("lotteries", {"ann": "AB"}),
        {"priors": {"gamma0": 1.5, "delta": [0.3, 0.7], "lapse": 0.1}},
    ),
}


def build_prior_fit(table, **options):
    result, settings = build_result(table, **options), FitSettings.parse(options)
    record = result.record | {"reader_options": describe_reader_options(settings)}
    return replace(result, record=record, data=read_model_choices(table, settings))


@cache
def get_case(name):
    """Return a case's table and its fit."""
    arguments, options = CASES[name]
    table = build_menus(*arguments)
    return table, build_prior_fit(table, **options)


def get_draws(result, name, **labels):
    """Return the draws of `name` at `labels`, with the draws on the first axis."""
    values = result.draws[name].sel(labels).values.astype(float)
    return values.reshape(-1, *values.shape[2:])
