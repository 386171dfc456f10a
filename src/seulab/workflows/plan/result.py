"""`PlanResult`: a finished plan, in memory or loaded from its directory."""

from pathlib import Path
from typing import Self

import pandas as pd

from seulab.data.study_design import StudyDesign
from seulab.io import manifests
from seulab.workflows.plan import schema
from seulab.workflows.plan.contents import PlanContents, format_summary, format_warnings
lazy from seulab.workflows.plan.report import build_plan_report


class PlanResult(PlanContents):
    """The study size that reaches a target. Printing it gives a text summary.

    `seulab.plan` and `PlanResult.load` return one. Each parameter is also an attribute.

    Parameters
    ----------
    record : dict
        The study's settings and versions; the `target`; the `size`, or the `reason` for none;
        the `false_positives` of an effect; and the `fit_options` that were simulated.
    curve : DataFrame
        A row per size that was simulated, in the order run.
    design : StudyDesign or None
        The design at `size`; None if the target is out of reach.
    trade_off : DataFrame
        The width or power at other numbers of subjects and problems; empty for one subject.

    Examples
    --------
    >>> result = PlanResult.load("plan")  # doctest: +SKIP
    >>> result.fit_command  # doctest: +SKIP
    'seulab fit choices.csv --out fit --model m_1'
    """

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """Read a stored plan.

        Parameters
        ----------
        directory : str or Path
            A directory that ``seulab plan`` or `seulab.plan` wrote.

        Returns
        -------
        PlanResult
            The plan.

        Raises
        ------
        InputError
            If the directory holds no finished plan, or a file fails its checksum.

        Examples
        --------
        >>> print(PlanResult.load("plan"))  # doctest: +SKIP
        """
        directory = Path(directory)
        record = manifests.read_record(directory, schema.FORMAT, schema.VERSION)
        design = StudyDesign.load(directory / schema.DESIGN_FILE_NAME) if record["size"] else None
        trade_off = pd.DataFrame(columns=list(schema.TRADE_OFF_COLUMNS))
        if schema.TRADE_OFF_FILE_NAME in record.get("files", ()):
            trade_off = pd.read_csv(directory / schema.TRADE_OFF_FILE_NAME)
        return cls(record, pd.read_csv(directory / schema.CURVE_FILE_NAME), design, trade_off)

    def __repr__(self) -> str:
        return "\n".join([*format_warnings(self), *format_summary(self)])

    def _repr_html_(self) -> str:
        return build_plan_report(self).render_for_notebook()
