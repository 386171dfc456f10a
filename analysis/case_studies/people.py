"""People choosing under risk and ambiguity (Wyngaarden, Yang, Dennison and Smith; CC0)."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from analysis.case_studies.summaries import select_population, stack_by_fit
from seulab import FitResult, SeulabError, fit

#: The dollar amount that `MAPPING` assumes in each prize column, by task. A lost lottery pays $0.
_EXPECTED_PRIZES = {"risk": {"Lot_mon": 13, "Sure_mon": 5}, "ambiguity": {"Money": 13}}
_FILE_PATTERN = "sub-*_beh.tsv"
_LEFT, _RIGHT = "['f']", "['j']"


def _build_opposite_side_rules(task: str) -> list[dict[str, object]]:
    """Return the `chosen_if` rules of the alternative opposite the known lottery in `task`."""
    return [{"response": _LEFT, "left": 0, task: 1}, {"response": _RIGHT, "left": 1, task: 1}]


#: Every trial offers a known lottery, against a sure $5 or against a partly hidden lottery.
_ALTERNATIVES: dict[str, dict[str, object]] = {
    "known": {
        "chosen_if": [{"response": _LEFT, "left": 1}, {"response": _RIGHT, "left": 0}],
        "position": "known_side",
    },
    "sure": {
        "available": "risk",
        "chosen_if": _build_opposite_side_rules("risk"),
        "position": "opposite_side",
    },
    "ambiguous": {
        "available": "ambiguity",
        "chosen_if": _build_opposite_side_rules("ambiguity"),
        "position": "opposite_side",
    },
}


def _build_mapping(**outcomes: dict[str, object]) -> dict[str, object]:
    """Return the wide mapping in which each of `_ALTERNATIVES` has the given `outcomes`."""
    alternatives = {name: keys | outcomes[name] for name, keys in _ALTERNATIVES.items()}
    return {"choice": "response", "unanswered": "No_resp", "alternatives": alternatives}


#: For the presets: three consequences, and beliefs about the hidden odds from features.
MAPPING = _build_mapping(
    known={"p": ["rest", 0, "known / 100"]},
    sure={"p": [0, 1, 0]},
    ambiguous={"features": {"constant": 1, "hidden": "Amb / 100"}},
)
#: For the default model: each file's own amounts, and hidden odds that are centred on one half.
AMOUNT_MAPPING = _build_mapping(
    known={"x": ["prize", 0], "p": ["known / 100", "rest"]},
    sure={"x": "Sure_mon"},
    ambiguous={"x": ["prize", 0], "p": [0.5, 0.5], "ambiguity": "Amb / 100"},
)


def _parse_task(path: Path) -> str:
    return path.name.partition("_task-")[2].removesuffix("_beh.tsv")


def _has_expected_prizes(path: Path) -> bool:
    """Return whether every trial in the file has the prizes that `MAPPING` assumes."""
    if (task := _parse_task(path)) not in _EXPECTED_PRIZES:
        raise SeulabError(f"{path}: the task is '{task}'; expected {' or '.join(_EXPECTED_PRIZES)}")
    trials, prizes = pd.read_csv(path, sep="\t"), _EXPECTED_PRIZES[task]
    if missing_columns := [column for column in prizes if column not in trials]:
        raise SeulabError(f"{path}: missing prize columns: {', '.join(missing_columns)}")
    return all(trials[column].eq(amount).all() for column, amount in prizes.items())


def partition_files(data_directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the data files whose prizes are $0, $5 and $13, and the files with other prizes."""
    paths = sorted(data_directory.glob(_FILE_PATTERN))
    included = [path for path in paths if _has_expected_prizes(path)]
    if not included:
        raise SeulabError(f"{data_directory}: no sub-*_beh.tsv file has the prizes $0, $5 and $13")
    return included, [path for path in paths if path not in included]


def read_trials(paths: Iterable[Path]) -> pd.DataFrame:
    """Concatenate data files of either task into one wide table. `trial` restarts in each file."""
    aliases = {"Lot_per": "known", "Risk_per": "known", "LotisLeft": "left", "RiskisLeft": "left"}
    aliases |= {"Lot_mon": "prize", "Money": "prize"}
    return pd.concat(
        pd.read_csv(path, sep="\t")
        .rename(columns=aliases)
        .assign(
            subject=path.name.partition("_")[0],
            risk=_parse_task(path) == "risk",
            ambiguity=_parse_task(path) == "ambiguity",
            trial=lambda trials: trials.index + 1,
            known_side=lambda trials: trials["left"].map({1: "left", 0: "right"}),
            opposite_side=lambda trials: trials["left"].map({1: "right", 0: "left"}),
        )
        for path in paths
    )


def fit_pooled_risk(trials: pd.DataFrame, cores: int | None = None) -> FitResult:
    """Fit the risk task as if one person had made every choice."""
    return fit(trials.query("risk"), wide=MAPPING, model="m_1", cores=cores)


def compute_summaries(
    data_directory: Path, cores: int
) -> tuple[dict[str, pd.DataFrame], list[FitResult]]:
    """Return the summary tables to store, and the pooled and hierarchical fits."""
    included, excluded = partition_files(data_directory)
    trials = read_trials(included)
    pooled = fit_pooled_risk(trials, cores)
    hierarchical = fit(
        trials, wide=MAPPING, model="h_m01", pooling={"delta": "per_cell"}, cores=cores
    )
    fits = {"pooled risk task": pooled, "hierarchical": hierarchical}
    estimates = stack_by_fit({name: result.summary for name, result in fits.items()})
    tables = {
        "estimates": estimates[estimates["parameter"].isin(["alpha", "gamma0", "delta[1]"])],
        "subjects": hierarchical.cells,
        "checks": stack_by_fit({name: result.checks for name, result in fits.items()}),
        "file_counts": pd.DataFrame({"included": [len(included)], "excluded": [len(excluded)]}),
    }
    return tables, list(fits.values())


def compute_default_summaries(
    data_directory: Path, cores: int
) -> tuple[dict[str, pd.DataFrame], list[FitResult]]:
    """Return the summary tables to store, and the default model's fits to all files, with amounts.

    The second fit lets alpha depend on the trial, and ambiguity aversion on the lottery's colour.
    """
    trials = read_trials(sorted(data_directory.glob(_FILE_PATTERN)))
    # The risk task has no hidden odds, so its level has no effect on the likelihood.
    colours = trials["dist"].replace({"True_unkown": "baseline"})
    trials["colour"] = colours.where(trials["ambiguity"], "baseline")
    result = fit(trials, wide=AMOUNT_MAPPING, cores=cores)
    formulas = ["alpha ~ trial", "ambiguity_aversion ~ colour"]
    regression = fit(trials, wide=AMOUNT_MAPPING, formula=formulas, cores=cores)
    risk_trials = trials.query("risk")
    mean_odds = risk_trials.groupby(risk_trials["dist"].str.lower())["known"]
    tables = {
        "estimates": select_population(result.summary),
        "subjects": result.subjects.merge(
            result.cells.filter(regex="^(subject$|best_)"), on="subject"
        ).assign(
            has_hidden_odds=lambda rows: rows["subject"].isin(trials.query("ambiguity")["subject"])
        ),
        "certainty_equivalents": result.certainty_equivalents.query(
            "subject == '' and is_reference"
        ),
        "checks": result.checks,
        "regression_effects": regression.effects,
        "regression_checks": regression.checks,
        "colours": mean_odds.mean().div(100).rename("mean_probability").reset_index(),
    }
    return tables, [result, regression]
