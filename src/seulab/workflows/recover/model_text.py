"""The sentences and matrices that summarise a model recovery, from its record and confusion."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from seulab.formatting import align_columns, format_with_error
from seulab.reporting.references import format_citation
from seulab.workflows.recover import study_text
from seulab.workflows.recover.study_text import format_count

#: Two models count as distinguished if their `pair_accuracy` reaches this.
MIN_PAIR_ACCURACY = 0.8
#: Truths are reported as near a nested value if they are with at least this probability.
_MIN_NEAR_PROBABILITY = 0.2

#: The caption of each matrix, by its column of `confusion.csv`.
CAPTIONS = {
    "p_selected": "P(selected | true): how often leave-one-out selects each model.",
    "p_true": "P(true | selected), if all true models are equally probable. Columns sum to 100%.",
    "p_clear": "How often each model is selected by a verdict that fit would call clear.",
    "elpd_difference": "The mean elpd of each model, minus that of the true model.",
}


def format_introduction(record: Mapping[str, Any]) -> str:
    """Return sentences that name the study and its models, and say what was simulated."""
    labels = study_text.join_names(f"'{label}'" for label in record["models"])
    return (
        f"This is a model recovery of {study_text.format_study_name(record)}, for the models "
        f"{labels}. {_describe_simulation(record)}"
    )


def _describe_simulation(record: Mapping[str, Any]) -> str:
    if pilot := record.get("pilot"):
        keys = (key for model in record["models"].values() for key in model["uninformed"])
        record = {**record, "pilot": pilot | {"uninformed": list(dict.fromkeys(keys))}}
    return (
        f"Each model generated {format_count(record['replicates'], 'data set')} of "
        f"{study_text.describe_design(record)}, and every model was fitted to each. True values "
        f"were drawn {study_text.describe_truths(record)}."
    )


def format_methods(record: Mapping[str, Any]) -> str:
    """Return a paragraph for a paper, with its citations."""
    models = (
        f"({number}) {study_text.describe_model(model)}"
        for number, model in enumerate(record["models"].values(), 1)
    )
    unit = "all showings of one menu to a subject" if record["unit"] == "menu" else "one choice"
    return (
        f"We assessed model recovery {format_citation('wilson2019')} for {len(record['models'])} "
        f"models of sensitivity to subjective expected utility {format_citation('helzner2026')}: "
        f"{'; '.join(models)}. {_describe_simulation(record)} "
        f"{study_text.describe_sampling(record)} For each data set we selected the model with the "
        "highest expected log predictive density, by Pareto-smoothed leave-one-out "
        f"cross-validation {format_citation('vehtari2017')}, leaving out {unit} at a time."
    )


def format_answer(record: Mapping[str, Any], confusion: pd.DataFrame) -> list[str]:
    """Return whether the design distinguishes the models, and then a sentence on each pair."""
    rows = confusion.set_index(["true_model", "model"])
    pairs = {pair: rows.loc[pair] for pair in combinations(record["models"], 2)}
    distinguished = [row["pair_accuracy"] >= MIN_PAIR_ACCURACY for row in pairs.values()]
    verdict = "Yes" if all(distinguished) else "Only some of them" if any(distinguished) else "No"
    is_borderline = {
        pair: abs(row["pair_accuracy"] - MIN_PAIR_ACCURACY) < 2 * row["pair_accuracy_se"]
        for pair, row in pairs.items()
    }
    qualifier = ", provisionally" if any(is_borderline.values()) else ""
    lines = [f"Can this design tell the theories apart? {verdict}{qualifier}."]
    for (first, second), row in pairs.items():
        accuracy, error = row["pair_accuracy"], row["pair_accuracy_se"]
        relation = "often enough" if accuracy >= MIN_PAIR_ACCURACY else "not often enough"
        if is_borderline[first, second]:
            relation += ", though more replicates could change that"
        lines.append(
            f"Of '{first}' and '{second}', the true model predicts better in "
            f"{_format_percent(accuracy, error)} of data sets: {relation}."
        )
    clear = rows["p_clear"]
    correct = sum(clear[label, label] for label in record["models"]) / len(record["models"])
    incorrect = max(0, clear.sum() / len(record["models"]) - correct)
    lines.append(
        f"Guessing gives 50%, and {MIN_PAIR_ACCURACY:.0%} counts as enough. The verdict is clear "
        f"and correct in {correct:.0%} of data sets, and clear but wrong in {incorrect:.0%}."
    )
    return lines


def format_truth_warnings(record: Mapping[str, Any]) -> list[str]:
    """Return a warning for each true parameter that is often near its nested value."""
    location = (
        " In a study file with this fit as its pilot, set"
        if study_text.is_fit_recovery(record)
        else " Set"
    )
    return [
        f"The true {entry['parameter']} is drawn from {entry['distribution']}, which puts "
        f"{entry['probability']:.0%} between {entry['range'][0]:g} and {entry['range'][1]:g}. At "
        f"{entry['nested_value']:g} its component has no effect, so few designs would detect such "
        f"values.{location} truth.{entry['parameter']} to the smallest effect that matters."
        for entry in record["near_nested"]
        if entry["probability"] >= _MIN_NEAR_PROBABILITY
    ]


def format_status(record: Mapping[str, Any]) -> list[str]:
    """Return the counts of data sets and fits, and the unit of leave-one-out."""
    fit_count, failed_count = record["n_fits"], record["n_failed"]
    unconverged_count = record["n_unconverged"]
    unit = "all showings of one menu" if record["unit"] == "menu" else "one choice"
    lines = [
        f"{record['replicates']:,} data sets from each model, leaving out {unit} at a time. On "
        f"{record['engine']}, {fit_count - unconverged_count - failed_count:,} of {fit_count:,} "
        f"fits converged; {unconverged_count:,} unconverged; {failed_count:,} failed."
    ]
    if unconverged_count:
        lines.append("An unconverged fit may be selected, but never by a clear verdict.")
    if unreliable_count := record["n_unreliable"]:
        lines.append(f"A high Pareto k left {unreliable_count:,} of the verdicts undecided.")
    if failed_count:
        lines.append(
            f"The matrices use the {record['n_complete_replicates']:,} replicates with no failed "
            "fit. The same command fits the others again."
        )
    return lines


def pivot_confusion(confusion: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return `column` with a row per true model and a column per fitted model, in stored order."""
    labels = confusion["model"].unique()
    return confusion.pivot(index="true_model", columns="model", values=column).loc[labels, labels]


def format_matrix(confusion: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the matrix of `column` as text, with Monte Carlo errors."""
    format_cell: Callable[[float, float], str] = (
        format_with_error if column == "elpd_difference" else _format_percent
    )
    cells = list(map(format_cell, confusion[column], confusion[f"{column}_se"], strict=True))
    matrix = pivot_confusion(confusion.assign(text=cells), "text")
    return matrix.rename_axis(index="True model", columns=None)


def format_model_summary(record: Mapping[str, Any], confusion: pd.DataFrame) -> str:
    """Return the text that ``seulab recover --compare`` prints."""
    paragraphs = [
        study_text.format_convergence_alarm(record),
        format_answer(record, confusion),
        format_truth_warnings(record),
    ]
    for column, caption in CAPTIONS.items():
        matrix = format_matrix(confusion, column)
        # Labels are too long to head the columns, so they are numbered.
        rows = [["True model", *(f"({index + 1})" for index in range(len(matrix)))]]
        rows += [
            [f"({index + 1}) {label}", *cells]
            for index, (label, *cells) in enumerate(matrix.itertuples())
        ]
        paragraphs.append([caption, *align_columns(rows)])
    paragraphs.append(format_status(record))
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _format_percent(probability: float, error: float) -> str:
    if pd.isna(probability):
        return "n/a"
    decimals = 0 if error >= 0.005 else 1
    return f"{probability:.{decimals}%} ± {error:.{decimals}%}"
