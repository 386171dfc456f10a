"""The stored format of a plan: its file names, columns and record keys."""

from collections.abc import Mapping
from typing import Any

from seulab.planning.targets import Measurement

FORMAT, VERSION = "seulab-plan", 1
CURVE_FILE_NAME = "curve.csv"
DESIGN_FILE_NAME = "design.json"
TRADE_OFF_FILE_NAME = "trade_off.csv"
REPORT_FILE_NAME = "report.html"
#: The attribute of `Measurement` in each column of `curve.csv`.
CURVE_COLUMNS = {
    "size": "size",
    "value": "value",
    "value_se": "standard_error",
    "replicates": "replicate_count",
    "unconverged": "unconverged_count",
    "role": "role",
    "fits": "fit_count",
}
#: The attribute of `Measurement` under each key of the record's `false_positives`.
FALSE_POSITIVE_KEYS = {
    "size": "size",
    "value": "value",
    "error": "standard_error",
    "replicates": "replicate_count",
    "unconverged": "unconverged_count",
    "role": "role",
    "fits": "fit_count",
}
#: The columns of `trade_off.csv`.
TRADE_OFF_COLUMNS = ("subjects", "problems", "value")
#: The attribute of `StudySize` under each key of the record's `counts`.
COUNT_KEYS = {
    "subjects": "subject_count",
    "problems": "problem_count",
    "conditions": "condition_count",
    "paired": "is_paired",
}


def encode_measurement(measurement: Measurement, attributes: Mapping[str, str]) -> dict[str, Any]:
    """Return `measurement` by stored name. `attributes` maps those names to its attributes."""
    return {name: getattr(measurement, attribute) for name, attribute in attributes.items()}


def decode_measurement(stored: Mapping[Any, Any], attributes: Mapping[str, str]) -> Measurement:
    """Invert `encode_measurement`. Before 0.12.0, every replicate was sampled."""
    stored = {"fits": stored["replicates"], **stored}
    return Measurement(**{attribute: stored[name] for name, attribute in attributes.items()})
