"""`AdaptiveExperiment`: one subject's trials, each chosen from the answers so far."""

import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from seulab.errors import InputError, SeulabError, format_suggestion
from seulab.planning.adaptive.builder import build_adaptive_design
from seulab.planning.adaptive.procedure import AdaptiveState
from seulab.planning.fit_options import format_fit_command
from seulab.studies.study import Study
from seulab.studies.study_file import StudySource, resolve_study
from seulab.workflows.adaptive import storage, tables
from seulab.workflows.adaptive.settings import AdaptiveSettings
from seulab.workflows.keywords import drop_unset_keywords

#: The summary is computed once the particles' width is within this factor of the target.
_WIDTH_MARGIN = 1.1


class AdaptiveExperiment:
    """One subject's trials, each chosen for its expected information about the parameters.

    Parameters
    ----------
    study : str, Path, dict or DataFrame
        The path of a study file with one condition, or its settings. It gives the model, the
        priors or a `pilot`, and the candidates: the design's menus if it lists them or is a
        file, and otherwise up to 500 that are generated within its limits. A table of trials
        gives candidates for the default model, and a fit's directory is a pilot.
    seed : int, default 0
        The seed of this subject's particles and positions. Give each subject their own.
    target : str or sequence of str, optional
        The parameters to learn about, such as "alpha", "delta" or "curvature". Default: all but
        `position_bias`, `lapse` and `repeat_correlation`.
    trials : int, optional
        The number of choices at which `is_finished` becomes true. Default: the number of
        problems that the design gives one subject.
    width : mapping of str to float, optional
        Finish earlier, once each of these rows or families of `get_summary` has 90% intervals
        of at most this mean width, as in ``{"delta": 0.2}``.

    Raises
    ------
    InputError
        If the study or a keyword is invalid, or the model has several subjects or a formula.

    Examples
    --------
    >>> study = {"model": "m_1", "design": {"N": 3, "K": 3, "S": 10, "max_alts_per_problem": 2}}
    >>> experiment = AdaptiveExperiment(study, target="delta")
    >>> while not experiment.is_finished:
    ...     menu = experiment.select_trial()
    ...     experiment.record_choice(menu["p3"].argmax())
    >>> len(experiment.get_choices())
    6
    """

    def __init__(
        self,
        study: StudySource | Study,
        seed: int = 0,
        *,
        target: str | Sequence[str] | None = None,
        trials: int | None = None,
        width: Mapping[str, float] | None = None,
    ) -> None:
        study = resolve_study(study)
        keywords = drop_unset_keywords(seed=seed, target=target, trials=trials, width=width)
        problem_count = max(map(len, study.design.cell_problems))
        settings = AdaptiveSettings.parse({"trials": problem_count} | keywords)
        design = build_adaptive_design(study, settings.target)
        self._restore(storage.StoredRun(settings, AdaptiveState.start(design, settings.seed), None))

    def _restore(self, run: storage.StoredRun) -> None:
        self._settings, self._state, self._pending_menu = run
        design = self._state.design
        index = design.posterior_spec.parameter_index
        for name in self._settings.width:
            if not index.select([name]):
                suggestion = format_suggestion(name, index.shapes)
                raise InputError(f"width: the model has no '{name}'; {suggestion}")
        self._pool = tables.tabulate_pool(design)
        # The first selection builds what the design caches, which is not to delay a trial.
        self._state.select_menu()

    def __repr__(self) -> str:
        design = self._state.design
        return (
            f"AdaptiveExperiment(model={design.model.model}, target={','.join(design.targets)}, "
            f"candidates={len(design.members)}, trial_count={self.trial_count})"
        )

    @property
    def trial_count(self) -> int:
        """The number of choices recorded."""
        return self._state.trial_count

    @property
    def is_finished(self) -> bool:
        """Whether `trials` or `width` is reached. Further trials are allowed even then."""
        state, widths = self._state, self._settings.width.items()
        if state.trial_count >= self._settings.trials:
            return True
        if not (widths and state.trial_count):
            return False
        return all(
            tables.compute_width(state.design, state.particle_draws, name) <= _WIDTH_MARGIN * width
            for name, width in widths
        ) and all(
            tables.compute_width(state.design, state.posterior_draws, name) <= width
            for name, width in widths
        )

    def select_trial(self) -> pd.DataFrame:
        """Choose the next menu. Until `record_choice`, further calls return the same one.

        Returns
        -------
        DataFrame
            Rows of the long table, one per alternative in order of `position`, with `trial`,
            `problem`, `alternative`, and the probabilities, amounts or features.

        Examples
        --------
        >>> experiment.select_trial()[["position", "x1", "p1", "x2", "p2"]]  # doctest: +SKIP
        """
        self._pending_menu = self._pending_menu or self._state.select_menu()
        members = np.array([self._pending_menu])
        return tables.tabulate_menus(self._pool, members, self.trial_count + 1)

    def record_choice(self, index: int) -> None:
        """Record the answer to the menu of `select_trial`, and update the posterior.

        Parameters
        ----------
        index : int
            The row that was chosen, from 0.

        Raises
        ------
        SeulabError
            If no trial awaits an answer, or `index` is not one of its rows. Nothing changes then.

        Examples
        --------
        >>> experiment.record_choice(0)  # doctest: +SKIP
        """
        if (menu := self._pending_menu) is None:
            raise SeulabError(
                "no trial awaits a choice; call select_trial() before record_choice()"
            )
        is_integer = isinstance(index, numbers.Integral) and not isinstance(index, bool)
        if not (is_integer and 0 <= index < len(menu)):
            raise InputError(f"index should be an integer from 0 to {len(menu) - 1}, got {index!r}")
        self._state, self._pending_menu = self._state.record_choice(menu, int(index)), None

    def get_summary(self) -> pd.DataFrame:
        """Summarise the posterior. It is sampled afresh, and later trials do not depend on that.

        Returns
        -------
        DataFrame
            `parameter`, `mean`, `sd`, `q05`, `q50` and `q95`, as in a fit's ``summary.csv``.

        Examples
        --------
        >>> experiment.get_summary().set_index("parameter").loc["alpha", "q50"]  # doctest: +SKIP
        """
        return tables.tabulate_summary(self._state)

    def get_choices(self) -> pd.DataFrame:
        """List the trials that have been answered.

        Returns
        -------
        DataFrame
            The long table that `fit` reads: the rows of `select_trial`, with `chosen`.

        Examples
        --------
        >>> experiment.get_choices().to_csv("choices.csv", index=False)  # doctest: +SKIP
        """
        return tables.tabulate_choices(self._pool, self._state)

    def get_fit_options(self) -> dict[str, Any]:
        """Return the keywords with which `fit` gives `get_choices` the posterior of `get_summary`.

        With a pilot they give the same model, but not its prior, which `fit` cannot state.

        Returns
        -------
        dict
            Keywords of `seulab.fit`.

        Examples
        --------
        >>> fit(experiment.get_choices(), **experiment.get_fit_options())  # doctest: +SKIP
        """
        return tables.build_fit_options(self._state)

    def get_fit_command(self) -> str:
        """Return `get_fit_options` as a shell command, for a table named ``choices.csv``.

        Returns
        -------
        str
            The command.

        Examples
        --------
        >>> experiment.get_fit_command()  # doctest: +SKIP
        'seulab fit choices.csv --out fit --include tk_weighting'
        """
        return format_fit_command(self.get_fit_options())

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the experiment as JSON, with any trial that awaits its answer.

        Parameters
        ----------
        path : str or Path
            The output file. An earlier state of this experiment is replaced atomically.
        overwrite : bool, default False
            Replace any other file too.

        Raises
        ------
        InputError
            If `path` holds anything else, such as another subject's choices or later trials.

        Examples
        --------
        >>> experiment.save("subject_1.json")  # doctest: +SKIP
        """
        run = storage.StoredRun(self._settings, self._state, self._pending_menu)
        storage.write_run(Path(path), run, overwrite=overwrite)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a saved experiment, which continues as it would have. It needs no other file.

        Parameters
        ----------
        path : str or Path
            A file that `save` wrote.

        Returns
        -------
        AdaptiveExperiment
            The experiment, with its settings and choices.

        Examples
        --------
        >>> experiment = AdaptiveExperiment.load("subject_1.json")  # doctest: +SKIP
        """
        experiment = cls.__new__(cls)
        experiment._restore(storage.read_run(Path(path)))
        return experiment
