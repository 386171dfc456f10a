"""`ModelRecoveryResult`: the tables of a model recovery."""

from pathlib import Path
from typing import Self

import pandas as pd

from seulab.errors import InputError, format_suggestion
from seulab.io import manifests, schemas
from seulab.workflows.recover.contents import ModelRecoveryContents
from seulab.workflows.recover.model_text import format_model_summary, pivot_confusion
lazy from seulab.workflows.recover.model_report import build_model_report


class ModelRecoveryResult(ModelRecoveryContents):
    """The tables of a completed model recovery. It prints as a summary.

    Parameters
    ----------
    confusion : pandas.DataFrame
        One row per true and fitted model: the selection probabilities and the mean difference in
        elpd, with their Monte Carlo errors, and the counts of fits.
    scores : pandas.DataFrame
        One row per replicate, true model and fitted model: its leave-one-out score and status.
    record : dict
        The settings of each model, the seed and versions, and the counts of fits.

    Examples
    --------
    >>> ModelRecoveryResult.load("models").get_matrix("p_true")  # doctest: +SKIP
    """

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """Read the results of a model recovery.

        Parameters
        ----------
        directory : str or Path
            The output directory of ``seulab recover --compare``, or of `recover`.

        Returns
        -------
        ModelRecoveryResult

        Raises
        ------
        InputError
            If the results are incomplete, corrupt, of another kind or from a later format version.

        Examples
        --------
        >>> print(ModelRecoveryResult.load("models"))  # doctest: +SKIP
        """
        directory = Path(directory).absolute()  # pandas would expand a leading "~".
        record = manifests.read_record(
            directory, schemas.MODEL_RECOVERY_FORMAT, schemas.MODEL_RECOVERY_FORMAT_VERSION
        )
        return cls(
            pd.read_csv(directory / "confusion.csv"), pd.read_csv(directory / "scores.csv"), record
        )

    def get_matrix(self, column: str = "p_selected") -> pd.DataFrame:
        """Return a column of `confusion` as a matrix.

        Parameters
        ----------
        column : str, default "p_selected"
            The column: by default the confusion matrix, and "p_true" for its inverse.

        Returns
        -------
        pandas.DataFrame
            A row per true model, and a column per fitted model.

        Examples
        --------
        >>> result.get_matrix("p_selected_se")  # doctest: +SKIP
        """
        if column not in (names := list(self.confusion.select_dtypes("number"))):
            raise InputError(f"unknown column '{column}'; {format_suggestion(column, names)}")
        return pivot_confusion(self.confusion, column)

    def __repr__(self) -> str:
        return format_model_summary(self.record, self.confusion)

    def _repr_html_(self) -> str:
        return build_model_report(self).render_for_notebook()
