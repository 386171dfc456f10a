"""The settings of the models that `--compare` names."""

import pytest

from seulab.errors import InputError
from seulab.model.comparisons import (
    apply_comparison,
    format_comparison_label,
    validate_comparison,
)
from seulab.model.model_settings import ModelSettings
from seulab.studies.study import Study


@pytest.mark.parametrize(
    ("options", "name", "expected"),
    [
        ({"model": "auto"}, "no_lapse", "auto without lapse"),
        ({"model": "m_1"}, " Lapse", "m_1 + lapse"),
        ({"model": "m_1", "include": "lapse"}, "position_bias", "m_1 + position_bias + lapse"),
        ({"model": "m_1", "include": "lapse", "formula": "lapse ~ trial"}, "no_lapse", "m_1"),
        ({"model": "auto", "exclude": "lapse", "formula": "alpha ~ trial"}, "m_2", "m_2"),
        (
            {"model": "auto", "include": "tk_weighting"},
            "prelec_weighting",
            "auto + prelec_weighting",
        ),
        ({"model": "auto", "include": "tk_weighting"}, "no_tk_weighting", "auto"),
        ({"model": "m_1", "include": "power_utility,loss_aversion"}, "no_power_utility", "m_1"),
        (
            {"model": "m_1", "include": "power_utility"},
            "no_loss_aversion",
            "m_1 + power_utility without loss_aversion",
        ),
    ],
)
def test_apply_comparison_changes_the_named_component_only(options, name, expected):
    settings = apply_comparison(ModelSettings.parse(options), name)
    assert format_comparison_label(settings) == expected


def test_removal_drops_the_components_priors():
    priors = {"lapse": 0.1, "lapse_subject_sd": 0.2, "alpha": 3}
    settings = ModelSettings.parse({"model": "auto", "priors": priors})
    assert apply_comparison(settings, "no_lapse").priors.model_fields_set == {"alpha"}


def test_study_is_resolved_again():
    design = {"M": 10, "K": 3, "D": 2, "R": 5}
    study = Study.parse({"design": design, "priors": {"lapse": 0}, "replicates": 7})
    compared = apply_comparison(study, "lapse")
    assert (study.spec.include, compared.spec.include, compared.replicates) == ((), ("lapse",), 7)
    assert compared.priors.alpha == study.priors.alpha
    validate_comparison(study.spec, "lapse")
    with pytest.raises(InputError, match="already has lapse; no_lapse compares"):
        validate_comparison(compared.spec, "lapse")
    with pytest.raises(InputError, match="has no lapse to remove"):
        validate_comparison(study.spec, "no_lapse")
    with pytest.raises(InputError, match="'no_laps'; did you mean 'no_lapse'"):
        apply_comparison(study, "no_laps")
