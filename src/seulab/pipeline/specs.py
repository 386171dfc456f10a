"""The results that a study file requests, their keys, and the chunks of fits that they need."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import Field

from seulab import versions
from seulab.errors import prefix_errors
from seulab.inference.options import EngineName
from seulab.planning.fit_options import compute_plan_key
from seulab.planning.targets import Target
from seulab.settings import Settings
from seulab.studies.keys import (
    compute_comparison_key,
    compute_digest,
    compute_fitting_key,
    compute_simulation_key,
)
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.study import Study
from seulab.studies.study_file import PipelineSettings, read_study_file

#: Appended to a condition's name to name the result that compares the two engines on it.
AGREEMENT_SUFFIX = ".stan"


class Overrides(Settings):
    """The settings that ``--config`` may override in every study."""

    engine: EngineName | None = None
    replicates: int | None = Field(None, ge=2)
    draws: int | None = None
    max_attempts: int | None = None
    #: The maximum number of replicates in one job.
    chunk: int | None = Field(None, ge=1)

    def to_dict(self) -> dict[str, str | int]:
        """Return the overrides that are set."""
        return self.model_dump(exclude_none=True)


@dataclass(frozen=True)
class Chunk:
    """A contiguous range of one study's replicates: one job, and one checkpoint file."""

    study: Study
    replicates: range
    #: The models of a model recovery. The checkpoint then holds scores instead of fits.
    comparison: ModelComparison | None = None

    @cached_property
    def name(self) -> str:
        """The checkpoint's path relative to `work/fits`, without its suffix."""
        comparison = self.comparison
        key = compute_comparison_key(comparison) if comparison else compute_fitting_key(self.study)
        return f"{key}/{self.replicates[0]}-{self.replicates[-1]}"

    @property
    def studies(self) -> list[Study]:
        """The study of each model. Each model is fitted to a data set from each, per replicate."""
        return list(self.comparison.studies.values()) if self.comparison else [self.study]

    def overlaps_file(self, path: Path) -> bool:
        """Return whether the chunk of the same study at `path` has a replicate of this one."""
        first, last = map(int, path.stem.split("-"))
        return first <= self.replicates[-1] and last >= self.replicates[0]


@dataclass(frozen=True)
class ResultSpec:
    """One directory of summary tables to compute."""

    #: The stem of the study file, which is also a Snakemake target.
    target: str
    name: str
    task: str
    study: Study
    options: PipelineSettings
    #: The input chunks: one group, or jax's and Stan's for an agreement.
    chunk_groups: tuple[tuple[Chunk, ...], ...] = ()
    #: The models of a `model_recovery`.
    comparison: ModelComparison | None = None

    @property
    def relative_path(self) -> str:
        """The result's directory, relative to `results`."""
        return f"{self.target}/{self.name}"

    @property
    def chunks(self) -> list[Chunk]:
        """The chunks of all groups."""
        return [chunk for group in self.chunk_groups for chunk in group]

    @cached_property
    def key(self) -> str:
        """The digest of everything that the result's tables depend on."""
        if comparison := self.comparison:
            return compute_digest([compute_comparison_key(comparison), comparison.replicates])
        study, options = self.study, self.options
        is_fitted = self.task not in ("prior_predictive", "information")
        tasks = [self.task, "recovery"] if self.task == "optimization" else [self.task]
        content: dict[str, object] = {
            "study": (compute_fitting_key if is_fitted else compute_simulation_key)(study),
            "replicates": study.replicates,
            "task_versions": {task: versions.TASK_VERSIONS[task] for task in tasks},
        }
        if self.task == "plan":
            content["plan"] = compute_plan_key(study, Target.parse(options.target))
        if self.task == "agreement":
            content["fits"] = [compute_fitting_key(group[0].study) for group in self.chunk_groups]
        else:
            content["options"] = {
                "target": options.target,
                "keep": options.keep,
                "scores": options.scores,
                "ranks": options.ranks,
            }
        return compute_digest(content)


def read_result_specs(path: Path, overrides: Overrides) -> list[ResultSpec]:
    """Return the results that the study file at `path` requests under `overrides`."""
    settings = overrides.model_dump(exclude_none=True, exclude={"chunk", "replicates"})
    results = []
    for name, (study, options, comparison) in read_study_file(path, settings).items():
        if comparison and options.task == "recovery":
            models = replace(comparison, replicates=overrides.replicates or comparison.replicates)
            chunks = _split_replicates(study, overrides.chunk, models)
            results.append(
                ResultSpec(path.stem, name, "model_recovery", study, options, (chunks,), models)
            )
            continue
        if overrides.replicates and options.task != "posterior_draws":
            study = study.model_copy(update={"replicates": overrides.replicates})
        if options.task == "plan":
            with prefix_errors(f"{path}: pipeline.target"):
                Target.parse(options.target)
        groups = (_split_replicates(study, overrides.chunk),) if options.task == "recovery" else ()
        results.append(ResultSpec(path.stem, name, options.task, study, options, groups))
        if groups and options.stan_replicates and study.engine != "stan":
            replicate_count = min(options.stan_replicates, study.replicates)
            # Separate jax chunks, so that a new Stan version does not refit the whole condition.
            jax_study = study.model_copy(update={"replicates": replicate_count})
            stan_study = jax_study.model_copy(update={"engine": "stan"})
            engine_groups = (
                _split_replicates(jax_study, overrides.chunk),
                _split_replicates(stan_study, overrides.chunk),
            )
            name += AGREEMENT_SUFFIX
            results.append(
                ResultSpec(path.stem, name, "agreement", stan_study, options, engine_groups)
            )
    return results


def _split_replicates(
    study: Study, chunk_size: int | None, comparison: ModelComparison | None = None
) -> tuple[Chunk, ...]:
    """Return chunks of `chunk_size` replicates, or by default of a bounded number of fits."""
    studies = comparison.studies.values() if comparison else [study]
    has_cell_beta = any(fitted.spec.cell_beta for fitted in studies)
    fit_count = 50 if study.engine == "stan" else 200 if has_cell_beta else 1000
    size = chunk_size or max(1, fit_count // len(studies) ** 2)
    replicates = range(1, (comparison or study).replicates + 1)
    return tuple(
        Chunk(study, replicates[start : start + size], comparison)
        for start in range(0, len(replicates), size)
    )
