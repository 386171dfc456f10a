"""Rebuild the model of a finished fit from the data and settings that it stores."""

from seulab.errors import InputError
from seulab.model.builder import DataModel, build_model
from seulab.model.stored_fit import read_fit_settings
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.record import build_fit_record


def load_data_model(result: FitContents) -> DataModel:
    """Return the model and data that `result` is the fit of.

    Parameters
    ----------
    result : FitResult
        A fit, from `seulab.fit` or `FitResult.load`.

    Returns
    -------
    DataModel
        The settings, the data as the model read them, and the `PosteriorSpec`.

    Raises
    ------
    InputError
        If the fit has no stored data, or this release builds another model from them.

    Examples
    --------
    >>> load_data_model(FitResult.load("fit")).posterior_spec.problems  # doctest: +SKIP
    Problems(M=25, K=3, D=5, R=15, N=0, S=0, cells=1)
    """
    release = result.record["versions"]["seulab"]
    if result.data is None:
        raise InputError(f"this fit of seulab {release} did not store its data; run the fit again")
    settings = read_fit_settings(result.record)
    data_model = build_model(result.data, settings)
    if build_fit_record(data_model, settings)["key"] != result.record["key"]:
        raise InputError(
            f"the settings and data of this fit of seulab {release} now give another model; "
            "run the fit again"
        )
    return data_model
