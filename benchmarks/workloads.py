"""The studies, single fits and plans that the benchmarks time."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import choice_tables
import pandas as pd
import yaml

BASE_DESIGN = {"M": 25, "K": 3, "D": 5, "R": 15}
MODERATE_ALPHA_PRIOR = {"alpha": "lognormal(2, 0.5)"}

STUDIES = {
    "base": {"design": BASE_DESIGN, "replicates": 5000},
    "informative": {
        "design": BASE_DESIGN | {"M": 300},
        "priors": {"alpha": "lognormal(3, 0.75)"},
        "replicates": 300,
    },
    "risky": {
        "model": "m_3",
        "design": {"M": 40, "N": 80, "K": 4, "D": 3, "R": 12, "S": 20},
        "priors": MODERATE_ALPHA_PRIOR,
        "replicates": 500,
    },
    "hierarchical": {
        "model": "h_m01",
        "design": {"M": 15, "N": 15, "K": 3, "D": 2, "R": 8, "S": 10, "cells": 10},
        "replicates": 128,
    },
    "K2-D1-R5": {
        "design": {"M": 60, "K": 2, "D": 1, "R": 5},
        "priors": MODERATE_ALPHA_PRIOR,
        "replicates": 2000,
    },
    "K6-D4-R40": {
        "design": {"M": 120, "K": 6, "D": 4, "R": 40},
        "priors": MODERATE_ALPHA_PRIOR,
        "replicates": 200,
    },
    "K3-D32-R200": {
        "design": {"M": 150, "K": 3, "D": 32, "R": 200},
        "priors": MODERATE_ALPHA_PRIOR | {"beta_sd": 0.3},
        "replicates": 128,
    },
    "default-model": {
        "model": "auto",
        "design": {"N": 60, "K": 3, "S": 30, "cells": {"subject": 12, "condition": ["a", "b"]}},
        "priors": {"gamma0": "normal(2.3, 0.5)"},
        "replicates": 32,
    },
    "weighting": {
        "model": "auto",
        "include": ["prelec_weighting"],
        "design": {"N": 140, "lotteries": ["gains", "losses", "mixed"]},
        "priors": {"alpha": "lognormal(3, 0.5)"},
        "replicates": 500,
    },
}


def write_study(directory: Path, name: str, settings: dict) -> Path:
    (path := directory / f"{name}.yaml").write_text(yaml.dump({"seed": 7} | settings))
    return path


class FitWorkload(NamedTuple):
    #: Returns the table, or the path of its files.
    build_table: Callable[[], pd.DataFrame | Path]
    #: The keywords of `seulab.fit`.
    keywords: dict = frozendict()
    needs_public_data: bool = False

    def prepare_data(self, directory: Path) -> Path:
        """Return the path of the data, which are written to `directory` if they are simulated."""
        if isinstance(table := self.build_table(), Path):
            return table
        table.to_csv(path := directory / "choices.csv", index=False)
        return path

    def add_keywords(self, **keywords) -> FitWorkload:
        return self._replace(keywords=self.keywords | keywords)


def define_public_fit(path: str, **keywords) -> FitWorkload:
    """Return the fit of a `path` under SEULAB_DATA, with its data set's wide mapping, if any."""
    mapping_path = choice_tables.ROOT / "config" / "mappings" / f"{Path(path).parts[0]}.yaml"
    wide = {"wide": str(mapping_path)} if mapping_path.exists() else {}
    return FitWorkload(
        partial(choice_tables.get_data_path, path), wide | keywords, needs_public_data=True
    )


def define_simulated_fit(study: dict, **keywords) -> FitWorkload:
    return FitWorkload(partial(choice_tables.simulate_study, study), keywords)


def list_available_names(fits: dict[str, FitWorkload]) -> list[str]:
    has_public_data = "SEULAB_DATA" in os.environ
    return [name for name, fit in fits.items() if has_public_data or not fit.needs_public_data]


_SUBJECT_UTILITIES = {"model": "h_m01", "pooling": {"delta": "per_cell"}}
#: The fits that are compared with other samplers.
FITS = {
    "lotteries-53x500": define_simulated_fit(
        _SUBJECT_UTILITIES | {"design": {"N": 500, "K": 3, "S": 30, "cells": 53}},
        **_SUBJECT_UTILITIES,
    ),
    "risk-ambiguity": define_public_fit(
        "risk_ambiguity", path_pattern=r"sub-(?P<subject>\d+)_task-(?P<task>[a-z]+)"
    ),
    "lottery-menus": define_public_fit("lottery_menus/choices.csv"),
    "mixed-gambles": define_public_fit("mixed_gambles", path_pattern=r"sub-(?P<subject>\d+)"),
    "two-outcome": define_public_fit(
        "two_outcome_gambles/cpttest.csv", columns={"condition": "repetition", "trial": "order"}
    ),
    "ambiguous-gambles": define_public_fit(
        "ambiguous_gambles/risk_amb_gambling.csv", columns={"subject": "sub_id"}
    ),
    "language-model": define_public_fit(
        "llm_choices/temperature_study/stan_data_T0_7.json", priors={"alpha": "lognormal(3, 0.75)"}
    ),
}

_BINARY_DESIGN = {"K": 3, "D": 5, "R": 100, "max_alts_per_problem": 2}
_MENU_SIZE_FIT = FitWorkload(partial(choice_tables.build_risky_table, 30, 1, 140, max_menu_size=5))
#: Further fits, which only seulab runs.
OTHER_FITS = {
    "llm-ellsberg-file": define_public_fit("llm_choices/gpt4o_ellsberg_study/stan_data_T0_7.json"),
    **{
        name + suffix: FitWorkload(
            partial(choice_tables.build_language_model_table, study),
            {"consequences": count} | keywords,
            needs_public_data=True,
        )
        for name, study, count in (
            ("llm-insurance", "temperature_study", 3),
            ("llm-ellsberg", "gpt4o_ellsberg_study", 4),
        )
        # The features of the files themselves, as plain Stan data, are never standardised.
        for suffix, keywords in (("-raw", {"exclude": "standardized_features"}), ("", {}))
    },
    **{
        f"two-outcome-{name}{suffix}": FITS["two-outcome"].add_keywords(
            include=f"{name}_weighting", **keywords
        )
        for name in ("prelec", "tk")
        for suffix, keywords in (("", {}), ("-compare", {"compare": f"no_{name}_weighting"}))
    },
    "paired": FitWorkload(partial(choice_tables.build_risky_table, 60, 2, 140)),
    "panel": FitWorkload(choice_tables.build_panel_table, {"consequences": 2}),
    "menu-size-plain": _MENU_SIZE_FIT,
    "menu-size-formula": _MENU_SIZE_FIT.add_keywords(formula="alpha ~ menu_size"),
    **{
        f"trials-{count * 50 // 1000}k": FitWorkload(
            partial(choice_tables.build_risky_table, count, 1, 50)
        )
        for count in (200, 1_000, 5_000)
    },
    **{
        f"binary-{count}k": define_simulated_fit(
            {"design": _BINARY_DESIGN | {"M": 1000 * count}, "truth": {"alpha": 10}}
        )
        for count in (25, 250)
    },
    **{
        f"different-{count}k": FitWorkload(
            partial(choice_tables.simulate_distinct_pairs, 1000 * count)
        )
        for count in (5, 25)
    },
    "subjects-risky": define_simulated_fit(
        {"model": "h_m01", "design": {"N": 500, "K": 3, "S": 30, "cells": 50}}
    ),
    "subjects-uncertain": define_simulated_fit(
        {"model": "h_m01", "design": BASE_DESIGN | {"M": 500, "cells": 50}}, model="h_m01"
    ),
}

_SINGLE_LEVEL_SETTINGS = {"model": "m_1", "priors": {"alpha": "lognormal(2.3, 0.5)"}}
_HIERARCHICAL_SETTINGS = {"model": "h_m01", "priors": {"sigma": "half-normal(0, 0.5)"}}
RISKY_STUDY = _SINGLE_LEVEL_SETTINGS | {"design": {"N": 40, "K": 3, "S": 15}}
GAMBLES_STUDY = {
    "model": "auto",
    "design": {"N": 60, "lotteries": ["gains", "mixed"]},
    "truth": {"alpha": 20, "sigma": 0.4, "alpha_interaction_sd": 0.2},
}
#: A study, and a subcommand with its options.
PLANNING_COMMANDS = {
    "plan-width": (RISKY_STUDY, "plan --quiet --width delta=0.15"),
    "plan-power": (RISKY_STUDY, "plan --quiet --ratio 2"),
    "plan-subjects": (
        _HIERARCHICAL_SETTINGS | {"design": {"N": 30, "K": 3, "S": 15, "cells": 4}},
        "plan --quiet --ratio 2 --vary subjects",
    ),
    "plan-within": (GAMBLES_STUDY, "plan --quiet --ratio 1.5 --vary subjects --within"),
    "plan-distinguish": (
        GAMBLES_STUDY | {"truth": {"alpha": 20, "weighting": 0.6, "loss_weighting": 0.8}},
        "plan --quiet --distinguish prelec_weighting",
    ),
    "plan-uncertain": (
        _SINGLE_LEVEL_SETTINGS | {"design": {"M": 25, "K": 3, "D": 5, "R": 15}},
        "plan --quiet --width log_alpha=0.9",
    ),
    "optimize-risky": (
        _SINGLE_LEVEL_SETTINGS | {"design": {"N": 160, "K": 5, "S": 30}},
        "optimize --for delta",
    ),
    "optimize-uncertain": (
        _SINGLE_LEVEL_SETTINGS | {"design": {"M": 100, "K": 3, "D": 5, "R": 50}},
        "optimize --for alpha",
    ),
}
