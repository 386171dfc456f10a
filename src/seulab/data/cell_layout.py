"""`CellLayout`: the subjects and conditions of a design's cells."""

from typing import NamedTuple, Self

import numpy as np

from seulab.arrays import IntArray
from seulab.data.factors import CONDITION, Factor
from seulab.data.problems import Problems


class CellLayout(NamedTuple):
    """How the cells divide into subjects and conditions."""

    #: Each cell's subject, from 0. All factors but the condition together identify a subject.
    subject: IntArray
    #: The conditions, if their effects can be told from those of subjects.
    condition: Factor | None

    @classmethod
    def find(cls, problems: Problems) -> Self:
        """Read the layout from the factors of `problems`."""
        condition, cell_count = problems.get_factor(CONDITION), problems.cell_count
        if condition is None or len(condition.levels) == 1:
            return cls(np.arange(cell_count), None)
        ids = [factor.indices for factor in problems.factors if factor is not condition]
        subject = np.unique([np.zeros(cell_count), *ids], axis=1, return_inverse=True)[1].ravel()
        is_confounded = len(condition.levels) == cell_count == subject.max() + 1
        return cls(subject, None if is_confounded else condition)

    @property
    def has_subjects(self) -> bool:
        """Whether there are several subjects."""
        return bool(self.subject.any())

    @property
    def is_paired(self) -> bool:
        """Whether there are several subjects, and one of them meets several conditions."""
        return self.has_subjects and bool(np.bincount(self.subject).max() > 1)
