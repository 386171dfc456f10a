"""Small studies that together use every part of the model."""

from dataclasses import fields, replace

import numpy as np

from seulab.data.generation import generate_problems
from seulab.data.generator_settings import GeneratorSettings
from seulab.data.lotteries import rank_outcomes
from seulab.data.problems import Problems
from seulab.data.study_design import StudyDesign
from seulab.model.registry import CHOICE_TERMS, VALUE_TERMS
from seulab.studies.study import Study

UNCERTAIN = {"M": 8, "K": 3, "D": 2, "R": 6}
BOTH = UNCERTAIN | {"N": 6, "S": 5, "mixed_problems": 4}
CELLS = {"M": [3, 5, 2, 4], "K": 3, "D": 2, "R": 5, "cells": {"agent": 2, "prompt": 2}}
MILD = {"gamma0": "normal(0.7, 0.5)"}

CASES = {
    "m_0": {"design": UNCERTAIN},
    "m_03": {
        "model": "m_03",
        "design": UNCERTAIN | {"K": 4},
        "priors": {"delta_concentration": 0.6, "beta_sd": 2, "alpha": "lognormal(0.5, 0.7)"},
    },
    "m_1": {"model": "m_1", "design": BOTH},
    "m_2": {"model": "m_2", "design": BOTH, "priors": {"omega": "lognormal(1, 0.5)"}},
    "m_3": {"model": "m_3", "design": BOTH},
    "h_m01": {"model": "h_m01", "design": CELLS | {"cell_features": "own"}, "priors": MILD},
    "h_m02": {
        "model": "h_m02",
        "design": CELLS | {"K": 4, "N": 2, "S": 5, "predictors": {"age": [-1, 0, 0.5, 1]}},
        "priors": MILD | {"delta_concentration": 5},
        "pooling": {"beta": "shared", "delta": "per_cell"},
    },
    "own beta and delta": {
        "model": "h_m01",
        "design": CELLS | {"N": 2, "S": 5},
        "priors": MILD,
        "pooling": {"delta": "per_cell"},
    },
    "all risky": {"model": "m_1", "design": {"N": 10, "K": 4, "S": 6}},
    "two consequences": {"design": UNCERTAIN | {"K": 2}},
    # A wide prior on alpha selects symmetry moves, and Stan's unordered coordinates.
    "unordered": {
        "model": "m_1",
        "design": BOTH | {"K": 4},
        "priors": {"alpha": "lognormal(1, 1.2)"},
    },
    "no predictors": {"model": "h_m01", "design": {"N": 5, "K": 3, "S": 5, "cells": 3}},
    "large pool": {"design": {"M": 120, "K": 3, "D": 1, "R": 400, "max_alts_per_problem": 2}},
}


def build_repeated_design(design, cells=None):
    """Show each cell its first menu again, and the first cell three menus with a duplicate.

    `cells` lists the indices of the cells to retain, in their new order.
    """
    problems = generate_problems(GeneratorSettings.parse({"seed": 11} | design))
    cells = np.arange(problems.cell_count) if cells is None else np.array(cells)
    menus, menu_cells = [], []
    for index, cell in enumerate(cells):
        own = [menu for menu, c in zip(problems.menus, problems.cell, strict=True) if c == cell]
        first, second = own[-1][:2]
        own += [own[0][::-1]] + [[first, second, first]] * (3 if index == 0 else 0)
        menus, menu_cells = menus + own, menu_cells + [index] * len(own)
    return StudyDesign.from_problems(
        replace(
            problems,
            members=np.concatenate(menus),
            sizes=list(map(len, menus)),
            cell=menu_cells,
            predictors=problems.predictors[cells],
            cell_names=tuple(problems.cell_names[cell] for cell in cells),
            factors=tuple(factor.select_units(cells) for factor in problems.factors),
        )
    )


def build_term_priors(*terms):
    """Return priors under which the `terms` matter."""
    return {p.name: type(p.prior)(p.prior.location / 3, 1) for t in terms for p in t.parameters}


#: Each optional component on a single-level and a hierarchical model. Registering a component adds
#: its cases.
TERM_CASES = {
    f"{base} + {term.name}": CASES[base]
    | {
        "design": build_repeated_design(CASES[base]["design"]),
        "include": [term.name],
        "priors": CASES[base]["priors"] | build_term_priors(term),
    }
    for term in CHOICE_TERMS
    for base in ("m_2", "h_m02")
}
SINGLE_TERM_CASES = list(TERM_CASES)[::2]

_TERM_PRIORS = build_term_priors(*CHOICE_TERMS)
_SHORT_MENUS = {"K": 3, "D": 1, "R": 4, "S": 4, "max_alts_per_problem": 3}
_CROSSED = _SHORT_MENUS | {
    "M": 1,
    "mixed_problems": 1,
    "cells": {"subject": 3, "condition": 3},
    "predictors": {"age": [20] * 3 + [50] * 3 + [30] * 3},
}
#: Subjects 1, 2 and 3 meet three, one and two conditions, and their cells are interleaved.
_UNBALANCED = build_repeated_design(_CROSSED | {"K": 4}, cells=[0, 8, 1, 4, 6, 2])
#: Wider priors give the largest alpha a long tail, which both engines sample with short steps.
_MODERATE = {
    "gamma0": "normal(0.4, 0.3)",
    "gamma": "normal(0.2, 0.3)",
    "sigma": "half-normal(0.4)",
    "alpha_interaction_sd": "half-normal(0.3)",
}
#: Regressions, pairing and fixed parameters. Each case combines several, to save compilations.
REGRESSION_CASES = {
    "trial-level predictors": {
        "model": "m_3",
        "design": build_repeated_design(_SHORT_MENUS | {"K": 4, "D": 2, "M": 3, "N": 4}),
        "include": [term.name for term in CHOICE_TERMS],
        "formula": [
            *(f"{name} ~ menu_size + trial" for name in ("alpha", "beta", "delta")),
            *(f"{name} ~ trial" for name in ("kappa", *_TERM_PRIORS)),
        ],
        "priors": _TERM_PRIORS | {"delta_coefficient": "normal(0.3, 0.7)"},
    },
    "fixed delta and lapse": {
        "model": "m_2",
        "design": BOTH,
        "include": ["lapse"],
        "formula": ["alpha ~ trial", "omega ~ menu_size"],
        "priors": {"delta": [0.3, 0.7], "lapse": 0.1},
    },
    "paired": {
        "model": "auto",
        "design": _UNBALANCED,
        "formula": ["lapse ~ age + menu_size", "delta ~ condition + trial"],
        "priors": _MODERATE | _TERM_PRIORS | {"beta_coefficient": "normal(-0.3, 0.5)"},
    },
    "paired, own beta, fixed SDs": {
        "model": "auto",
        "design": _UNBALANCED,
        "exclude": [term.name for term in CHOICE_TERMS],
        "pooling": {"beta": "per_cell"},
        "priors": _MODERATE | {"sigma": 0.4, "tau": 0, "alpha_interaction_sd": 0},
    },
    "one subject": {
        "model": "auto",
        "design": _SHORT_MENUS | {"M": 2, "N": 3, "cells": {"condition": 3}},
        "exclude": ["position_bias", "repeat_correlation"],
        "priors": {"gamma0": 1, "gamma": "normal(0, 0.5)"},
    },
    "fixed alpha": {
        "model": "auto",
        "design": _SHORT_MENUS | {"M": 4, "cells": {"subject": 3}},
        "exclude": [term.name for term in CHOICE_TERMS],
        "formula": ["beta ~ menu_size"],
        "priors": {"alpha": 3},
    },
}


def add_outcomes(design, amounts=None):
    """Make the first lottery sure, and the next two ambiguous, and give all some of `amounts`."""
    problems = build_repeated_design(design) if isinstance(design, dict) else design
    lotteries, rng = problems.lotteries.copy(), np.random.default_rng(0)
    lotteries[:3] = 0
    lotteries[0, 1], lotteries[1, [0, -1]], lotteries[2, -2:] = 1, (0.5, 0.5), (0.8, 0.2)
    changes = {"lotteries": lotteries, "ambiguity": np.pad([0, 1, 0.3], (0, problems.S - 3))}
    if amounts is not None and problems.R:
        changes["amounts"] = np.tile(amounts, (problems.S, 1))
    elif amounts is not None:
        drawn = np.array([rng.choice(amounts, problems.K, replace=False) for _ in lotteries])
        changes["lotteries"], changes["amounts"] = rank_outcomes(lotteries, drawn)
    arrays = {field.name: getattr(problems, field.name) for field in fields(Problems)}
    return StudyDesign.from_problems(Problems(**arrays | changes))


_MIXED_AMOUNTS = [-80, -25, -3, 0, 10, 40, 120]
_VALUE_LINKS = dict.fromkeys(link.name for term in VALUE_TERMS for link in term.links)
_SENSITIVE = {"alpha": "lognormal(1.5, 0.5)"}
#: Each value term with both kinds of utility, and with each set of signs.
VALUE_CASES = {
    "amounts, tk": {
        "model": "m_1",
        "design": add_outcomes({"N": 14, "K": 4, "S": 12}, _MIXED_AMOUNTS),
        "include": ["power_utility", "ambiguity_aversion", "tk_weighting"],
        "priors": _SENSITIVE,
    },
    "amounts and beliefs, prelec": {
        "model": "m_2",
        "design": add_outcomes(BOTH | {"K": 4}, [-20, -5, 10, 30]),
        "include": ["power_utility", "ambiguity_aversion", "prelec_weighting"],
        "priors": _SENSITIVE,
    },
    "ordinal, prelec": {
        "model": "m_1",
        "design": add_outcomes({"N": 10, "K": 4, "S": 6}),
        "include": ["ambiguity_aversion", "prelec_weighting"],
        "priors": _SENSITIVE,
    },
    "amounts, trial-level predictors": {
        "model": "m_1",
        "design": add_outcomes(_SHORT_MENUS | {"M": 2, "N": 6, "mixed_problems": 2}, [-9, 2, 5]),
        "include": ["power_utility", "ambiguity_aversion", "tk_weighting", "lapse"],
        "formula": [f"{name} ~ trial" for name in _VALUE_LINKS],
    },
    "paired losses": {
        "model": "auto",
        "design": add_outcomes(
            {"N": 3, "K": 3, "S": 5, "cells": {"subject": 2, "condition": 2}}, [-80, -25, -9, -3]
        ),
        "include": ["prelec_weighting"],
        "priors": _MODERATE | _TERM_PRIORS,
    },
    "paired amounts": {
        "model": "auto",
        "design": add_outcomes(
            {"N": 3, "K": 2, "S": 8, "cells": {"subject": 2, "condition": 2}}, _MIXED_AMOUNTS
        ),
        "include": ["tk_weighting"],
        "exclude": [term.name for term in CHOICE_TERMS],
        "priors": _MODERATE,
    },
}
#: The cases of the contract suite. "paired" has every choice term in a hierarchy.
CONTRACT_CASES = [*CASES, *SINGLE_TERM_CASES, *REGRESSION_CASES, *VALUE_CASES]
CASES |= TERM_CASES | REGRESSION_CASES | VALUE_CASES
CASES["small paired"] = {
    "model": "auto",
    "design": build_repeated_design(
        {"N": 3, "K": 3, "S": 5, "max_alts_per_problem": 2, "cells": {"subject": 2, "condition": 2}}
    ),
    "priors": _MODERATE | _TERM_PRIORS | {"gamma0": "normal(1, 0.3)"},
}


def build_study(case="m_0", **changes):
    return Study.parse({"seed": 11} | CASES[case] | changes)
