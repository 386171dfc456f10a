"""Store a fit's model settings in its record, and read them back."""

from collections.abc import Mapping
from typing import Any

from seulab.model.builder import FitSettings
from seulab.model.model_settings import ModelSettings

#: The key of a fit's record that holds the model settings that the user gave.
REQUESTED_MODEL_KEY = "requested_model"
_MODEL_KEYS = "model", "include", "exclude", "formula", "priors", "pooling"
_SAMPLING_KEYS = "chains", "draws", "max_attempts", "engine", "seed"


def describe_requested_model(model: ModelSettings) -> dict[str, Any]:
    """Return `model` in plain types, with only the priors and pooling that were set.

    The record's own `priors` and `pooling` include the defaults that the data selected, and would
    select another model if they were given as settings.
    """
    settings = model.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return {"model": model.model} | {key: settings[key] for key in _MODEL_KEYS if settings.get(key)}


def read_fit_settings(record: Mapping[str, Any]) -> FitSettings:
    """Return the model and sampling settings of the fit with `record`, which has stored data."""
    sampling = {key: record[key] for key in _SAMPLING_KEYS}
    return FitSettings.parse(record[REQUESTED_MODEL_KEY] | sampling)
