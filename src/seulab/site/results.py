"""Read the pipeline's results. Only those that are current for the study files can be loaded."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

import pandas as pd

from seulab.diagnostics import calibration
from seulab.diagnostics.paired_differences import compute_paired_difference
from seulab.errors import SeulabError, format_suggestion
from seulab.formatting import format_significant
from seulab.io import files, manifests
from seulab.pipeline.project import Project
from seulab.pipeline.rendering import load_site_project
from seulab.pipeline.specs import AGREEMENT_SUFFIX, ResultSpec
from seulab.site.estimates import Estimate, estimate_mean
from seulab.studies.replicate_fits import RANKED_DRAW_COUNT


class ConditionResult:
    """The stored record and tables of one condition."""

    def __init__(self, project: Project, result: ResultSpec) -> None:
        if not project.is_current(result):
            overrides = [f"{key}={value}" for key, value in project.overrides.to_dict().items()]
            arguments = [result.target, "--config", *overrides] if overrides else [result.target]
            raise SeulabError(
                f"results/{result.relative_path} is missing or out of date. Build it with: "
                f"./run snakemake {' '.join(arguments)}"
            )
        self.directory, self.study = project.get_result_directory(result), result.study
        self.record = files.read_json(self.directory / manifests.RECORD_FILE_NAME)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The metrics of each parameter."""
        return pd.read_csv(self.directory / "summary.csv", index_col="parameter")

    @cached_property
    def families(self) -> pd.DataFrame:
        """The metrics of each family of parameters."""
        return pd.read_csv(self.directory / "families.csv", index_col="family")

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """The row of each true and fitted model, in a study with `compare`."""
        return self.read_csv("confusion")

    def get_model_metric(self, column: str, true_model: str, model: str | None = None) -> Estimate:
        """Return a `column` of `confusion` with its error. `model` defaults to `true_model`."""
        rows = self.confusion.set_index(["true_model", "model"])
        row = rows.loc[true_model, model or true_model]
        return Estimate(float(row[column]), float(row[f"{column}_se"]))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The per-replicate rows: of the parameters in `pipeline.keep`, or of compared models."""
        return self._read_parquet("rows")

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """The count of each rank, with a row per parameter and a column per rank."""
        counts = self._read_parquet("ranks")
        names = counts["parameter"].iloc[:: RANKED_DRAW_COUNT + 1]
        return pd.DataFrame(counts["count"].to_numpy().reshape(len(names), -1), names)

    @property
    def uniformity_tests(self) -> pd.DataFrame:
        """The chi-squared test of each parameter's ranks."""
        return pd.DataFrame(
            calibration.compute_uniformity_tests(self.ranks.to_numpy()), self.ranks.index
        )

    def read_csv(self, stem: str) -> pd.DataFrame:
        """Read the task-specific table `stem`.csv, such as `curve` or `menus`."""
        path = self.directory / f"{stem}.csv"
        return pd.read_csv(path, keep_default_na=False, na_values=["nan"])

    def rows(self, name: str) -> pd.DataFrame:
        """Return the per-replicate estimates of a parameter or family.

        Parameters
        ----------
        name
            A parameter, such as ``delta[1]``, or a family, such as ``delta``, that the study
            file lists in `pipeline.keep`.

        Returns
        -------
        pandas.DataFrame
            Indexed by replicate, with `truth`, `mean`, `q05`, `q95`, `error` and `width`.

        Examples
        --------
        >>> load("recovery")["base"].rows("alpha")["error"].mean()  # doctest: +SKIP
        """
        names = self.table["parameter"]
        rows = self.table[(names == name) | names.str.startswith(f"{name}[")].set_index("replicate")
        return rows.assign(error=rows["mean"] - rows["truth"], width=rows["q95"] - rows["q05"])

    def metric(self, name: str, metric: str, replicates: pd.Index | None = None) -> Estimate:
        """Return a recovery metric of a parameter or family.

        Parameters
        ----------
        name
            A parameter or a family. It must be a family if `replicates` is passed.
        metric
            A column of `summary.csv`, such as ``rmse``, ``width`` or ``coverage``.
        replicates
            The replicate numbers to average over; by default, all.

        Returns
        -------
        Estimate
            The metric and its Monte Carlo standard error.

        Examples
        --------
        >>> print(load("recovery")["base"].metric("delta", "rmse"))  # doctest: +SKIP
        """
        if replicates is not None:
            return estimate_mean(self.get_scores(name)[metric][replicates], metric)
        row = (self.families if name in self.families.index else self.summary).loc[name]
        return Estimate(float(row[metric]), float(row.get(f"{metric}_se", 0)))

    def get_scores(self, family: str) -> pd.DataFrame:
        """Return each replicate's scores for `family`."""
        return self._scores[self._scores["family"] == family].set_index("replicate")

    def format_prior_metric(self, name: str, metric: str) -> str:
        """Format the value that `metric` has under the prior alone."""
        return format_significant(self.metric(name, f"prior_{metric}").value)

    def estimate_change(
        self,
        baseline: ConditionResult,
        family: str,
        metric: str,
        replicates: pd.Index | None = None,
    ) -> Estimate:
        """Return this condition's `metric` minus that of `baseline`, paired by replicate."""
        baseline_scores, scores = baseline.get_scores(family), self.get_scores(family)
        if replicates is None:
            replicates = baseline_scores.index.intersection(scores.index)
        pair = (table[metric][replicates].to_numpy() for table in (baseline_scores, scores))
        return Estimate(*compute_paired_difference(metric, *pair))

    @cached_property
    def _scores(self) -> pd.DataFrame:
        return self._read_parquet("scores")

    def _read_parquet(self, stem: str) -> pd.DataFrame:
        table = pd.read_parquet(self.directory / f"{stem}.parquet")
        return table.astype(dict.fromkeys(table.select_dtypes("float32"), float))


class StudyResults(Mapping[str, ConditionResult]):
    """The results of a study file, by condition name."""

    def __init__(self, project: Project, target: str) -> None:
        if target not in project.targets:
            raise SeulabError(
                f"there is no study '{target}'; {format_suggestion(target, project.targets)}"
            )
        self._conditions: dict[str, ConditionResult] = {}
        #: The comparison of the two engines, for each condition that has one.
        self.agreements: dict[str, ConditionResult] = {}
        for result in project.get_results(target):
            group = self.agreements if result.task == "agreement" else self._conditions
            group[result.name.removesuffix(AGREEMENT_SUFFIX)] = ConditionResult(project, result)

    def __getitem__(self, name: str) -> ConditionResult:
        return self._conditions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._conditions)

    def __len__(self) -> int:
        return len(self._conditions)

    def select_conditions(self, labels: Mapping[str, str]) -> dict[str, ConditionResult]:
        """Return the conditions that the keys of `labels` name, under their display labels."""
        return {label: self[name] for name, label in labels.items()}


def load(target: str, site_directory: Path | None = None) -> StudyResults:
    """Load the stored results of a study file.

    Parameters
    ----------
    target
        The stem of a file in `config/`.
    site_directory
        The directory of `_quarto.yml`; by default, the working directory or its nearest ancestor
        that has one.

    Returns
    -------
    StudyResults
        A mapping from condition name to result. A study without conditions has one, ``main``.

    Raises
    ------
    SeulabError
        If there is no such study, or one of its results is missing or stale.

    Examples
    --------
    >>> list(load("recovery"))  # doctest: +SKIP
    ['base', 'more_problems', 'new_alternatives']
    """
    return StudyResults(find_project(site_directory), target)


@cache
def find_project(site_directory: Path | None = None) -> Project:
    """Return the project of `site_directory`, or of the site around the working directory."""
    candidates = (site_directory,) if site_directory else (Path.cwd(), *Path.cwd().parents)
    for directory in candidates:
        if (directory / "_quarto.yml").exists():
            return load_site_project(directory)
    raise SeulabError(f"{candidates[0]} is not in a site directory: no _quarto.yml was found")
