"""`ModelComparison`: a study with `compare`, as one `Study` for each model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import field_validator

from seulab.data.readers.options import Names
from seulab.errors import InputError, prefix_errors
from seulab.model import comparisons
from seulab.model.model_settings import ModelSettings
from seulab.model.priors import Truth
from seulab.settings import Settings
from seulab.studies.study import Study
from seulab.studies.study_sources import resolve_sources

#: The study file's key.
COMPARE_KEY = "compare"
#: The default replicates by the number of models, whose square is the fits per replicate.
_DEFAULT_REPLICATE_COUNTS, _MIN_DEFAULT_REPLICATE_COUNT = {2: 100, 3: 50}, 30
#: The keys whose entries apply only to the models that use them.
_MODEL_SPECIFIC_KEYS = ("formula", "priors", "truth")


class _ComparisonSettings(Settings):
    compare: Names
    truth: Truth = Truth()

    @field_validator("compare")
    @classmethod
    def _parse_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("expected at least one preset, component or no_COMPONENT")
        return tuple(dict.fromkeys(map(comparisons.parse_comparison_name, names)))


@dataclass(frozen=True)
class ModelComparison:
    """The models of a model recovery. Each generates data sets, and is fitted to all of them."""

    #: The entries of `compare`.
    names: tuple[str, ...]
    #: By label: the study's own model, and then one for each of `names`.
    studies: Mapping[str, Study]
    replicates: int

    @classmethod
    def parse(cls, content: Mapping[str, Any]) -> Self:
        """Validate a study's settings that include `compare`, or raise `InputError`."""
        parsed = _ComparisonSettings.parse(_select_keys(content, _ComparisonSettings.model_fields))
        settings = resolve_sources(_select_keys(content, content.keys() - {COMPARE_KEY}))
        model = ModelSettings.parse(_select_keys(settings, ModelSettings.model_fields))
        common = _select_keys(settings, settings.keys() - set(_MODEL_SPECIFIC_KEYS))
        common["design"] = Study.parse(common).design
        studies = [own := _build_study(common, model, parsed.truth)]
        for name in parsed.compare:
            with prefix_errors(COMPARE_KEY):
                comparisons.validate_comparison(own.spec, name)
                with prefix_errors(name):
                    compared = comparisons.apply_comparison(model, name)
                    studies.append(_build_study(common, compared, parsed.truth, own))
                    _validate_distinct(studies)
        _validate_used(model, parsed.truth, studies)
        default_count = _DEFAULT_REPLICATE_COUNTS.get(len(studies), _MIN_DEFAULT_REPLICATE_COUNT)
        return cls(
            parsed.compare,
            {comparisons.format_comparison_label(study): study for study in studies},
            own.replicates if "replicates" in settings else default_count,
        )

    @property
    def study(self) -> Study:
        """The study of its own model, with the priors and truths that this model uses."""
        return next(iter(self.studies.values()))


def _select_keys(content: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key in keys}


def _build_study(
    common: dict[str, Any], model: ModelSettings, truth: Truth, own: Study | None = None
) -> Study:
    """Return the study of `model`, with only the formulas, priors and truths that it uses.

    A compared model takes the priors of `own` on the parameters that both have, since the defaults
    of a preset and of the default model differ.
    """
    design = common["design"]
    model = comparisons.drop_unused_settings(
        model, design, design.get_trials(int(common.get("seed", 0)))
    )
    settings = common | model.model_dump(mode="json", exclude_unset=True)
    study = Study.parse(settings)
    used_keys = study.spec.prior_names
    if own:
        priors = study.priors if study.pilot else model.priors  # A pilot's are those of `fit`.
        shared_keys = set(used_keys) & set(own.spec.prior_names)
        settings["priors"] = (
            settings.get("priors", {})
            | priors.model_dump(mode="json", include=set(used_keys))
            | own.priors.model_dump(mode="json", include=shared_keys)
        )
    truths = truth.model_dump(mode="json", include={*used_keys, "beta"}, exclude_none=True)
    return Study.parse(settings | {"truth": truths})


def _validate_distinct(studies: list[Study]) -> None:
    """Raise `InputError` if the last of `studies` has the same model as an earlier one."""
    *earlier, last = studies
    for study in earlier:
        is_same_data = study.posterior_spec.problems.digest == last.posterior_spec.problems.digest
        if study.spec == last.spec and is_same_data:
            label = comparisons.format_comparison_label(study)
            raise InputError(f"on this design it is the same model as {label}")


def _validate_used(model: ModelSettings, truth: Truth, studies: list[Study]) -> None:
    """Raise `InputError` for a prior, truth or formula that none of `studies` retained."""
    requested_and_used = {
        "priors": (
            model.priors.model_fields_set,
            [study.priors.model_fields_set for study in studies],
        ),
        "truth": (
            {key for key, value in truth if value is not None},
            [study.truth.model_fields_set for study in studies],
        ),
        "formula": (
            {formula.parameter for formula in model.formula},
            [{formula.parameter for formula in study.formula} for study in studies],
        ),
    }
    for section, (requested, used) in requested_and_used.items():
        for key in sorted(requested.difference(*used)):
            labels = "; ".join(map(comparisons.format_comparison_label, studies))
            raise InputError(f"{section}.{key}: none of the compared models uses it ({labels})")
