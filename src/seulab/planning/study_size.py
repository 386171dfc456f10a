"""`StudySize`: the counts that a preregistration states."""

from typing import NamedTuple, Self

from seulab.data.cell_layout import CellLayout
from seulab.data.problems import Problems
from seulab.planning.resizing import count_problems
from seulab.planning.subjects import count_subjects, has_paired_cells
from seulab.planning.targets import Target


class StudySize(NamedTuple):
    """A design's subjects per condition, and its problems per subject and condition."""

    subject_count: int
    problem_count: int
    condition_count: int
    #: Whether subjects meet several conditions.
    is_paired: bool

    @classmethod
    def from_design(cls, design: Problems) -> Self:
        """Count `design`."""
        condition = CellLayout.find(design).condition
        condition_count = len(condition.levels) if condition else 1
        return cls(
            count_subjects(design),
            count_problems(design),
            condition_count,
            has_paired_cells(design),
        )

    @property
    def subject_unit(self) -> str:
        """What `subject_count` counts."""
        return "subjects" + " in each condition" * (self.condition_count > 1 and not self.is_paired)

    @property
    def problem_unit(self) -> str:
        """What `problem_count` counts."""
        unit = "problems per subject" if self.subject_count > 1 else "problems"
        return unit + " in each condition" * self.is_paired

    def format_unit(self, target: Target) -> str:
        """Return what the size of a plan for `target` counts."""
        return self.subject_unit if target.vary == "subjects" else self.problem_unit

    def __str__(self) -> str:
        problems = f"{self.problem_count:,} {self.problem_unit}"
        if self.subject_count == 1:
            return problems
        pairing = f" who each meet {self.condition_count} conditions" * self.is_paired
        return f"{self.subject_count:,} {self.subject_unit}{pairing}, with {problems},"
