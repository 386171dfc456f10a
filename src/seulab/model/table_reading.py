"""Read what a model needs from a table of choices."""

from collections.abc import Collection

import pandas as pd

from seulab.data.choice_data import ChoiceData
from seulab.data.readers.column_use import ColumnUse
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.paths import PathSource
from seulab.data.readers.purpose import FOR_FITTING, ReadPurpose
from seulab.model import registry
from seulab.model.builder import FitSettings, select_model
from seulab.model.model_settings import ModelSettings


def read_model_choices(source: pd.DataFrame | PathSource, settings: FitSettings) -> ChoiceData:
    """Read `source`, with the columns of the formulas, and validate those that the model uses."""
    return _read_table(source, settings, FOR_FITTING)


def read_model_menus(
    source: pd.DataFrame | PathSource,
    settings: FitSettings,
    fitted: ChoiceData | None = None,
    optional_roles: Collection[str] = (),
) -> ChoiceData:
    """Read every trial of `source`, ignoring any choices and counts. `chosen` is all 0.

    With `fitted`, a fit's data as they were read, the features are coded as they were there.
    The table may lack the columns that `settings` names for `optional_roles`.
    """
    return _read_table(source, settings, ReadPurpose(False, fitted, optional_roles))


def _read_table(
    source: pd.DataFrame | PathSource, settings: FitSettings, purpose: ReadPurpose
) -> ChoiceData:
    model = select_model(settings)
    position_terms = {term.name for term in registry.CHOICE_TERMS if term.reads_positions}
    compared_names = {name.lower() for name in settings.compare or ()}
    return read_choices(
        source,
        settings.get_reader_options(),
        variable_names=settings.column_names,
        position_use=_get_column_use(model, compared_names, position_terms),
        ambiguity_use=_get_column_use(model, compared_names, {"ambiguity_aversion"}),
        purpose=purpose,
    )


def _get_column_use(
    model: ModelSettings, compared_names: set[str], term_names: set[str]
) -> ColumnUse:
    """Return how the models use the column that the components in `term_names` read."""
    if term_names & {*model.include, *compared_names}:
        return "required"
    return "automatic" if model.is_default and term_names - set(model.exclude) else "optional"
