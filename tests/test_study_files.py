import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from test_designs import JSON

from seulab import InputError, StudyDesign
from seulab.cli import main
from seulab.data.generator_settings import GeneratorSettings
from seulab.model.priors import Priors, Truth
from seulab.studies.keys import compute_simulation_key
from seulab.studies.study import Study
from seulab.studies.study_file import read_study_file

DESIGN = "design: {M: 25, K: 3, D: 5, R: 15}\n"


def read_studies(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "study.yaml").write_text(text, encoding)
    return {name: condition.study for name, condition in read_study_file(path).items()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DESIGN + "replicate: 10", "unknown key 'replicate'; did you mean 'replicates'?"),
        (DESIGN + "priors: {beta_s: 1}", "priors: unknown key 'beta_s'; did you mean 'beta_sd'?"),
        (DESIGN.replace("K", "k"), "unknown key 'k'; did you mean 'K'?"),
        (DESIGN.replace("K: 3", "K: 1"), "design: K: should be greater than or equal to 2, got 1"),
        (DESIGN.replace("15", "15, min_alts_per_problem: 1"), "min_alts_per_problem: should be"),
        (
            DESIGN.replace("15", "4"),
            "up to 5 alternatives (max_alts_per_problem), but there are only R = 4",
        ),
        ("design: {M: 2, K: 3, features: [[1], [.nan]]}", "should be a finite number"),
        (
            DESIGN + "priors: {delta_concentration: -1}",
            "priors.delta_concentration: should be greater",
        ),
        (DESIGN + "priors:\n  alpha: normal(0, 1)", "priors.alpha: expected lognormal("),
        (DESIGN + "priors: {alpha: lognormal(0, 1)}", "put a distribution in quotes"),
        (DESIGN + "priors:\n  gamma0: normal(0, 1)", "priors.gamma0: m_0 does not use it"),
        (DESIGN + "truth: {delta: [0.5, 0.2]}", "should sum to 1"),
        (DESIGN + "truth: {delta: [1]}", "K = 3 needs 2 increments"),
        (DESIGN + "truth: {alpha: -2}", "truth.alpha: should be positive"),
        (DESIGN + "model: m_4", "unknown model 'm_4'"),
        (DESIGN + "model: m_2", "m_2 needs menus of lotteries only"),
        (DESIGN.replace("15", "15, cells: 3"), "for 3 cells use h_m01"),
        (DESIGN.replace("15", "15, N: 3, S: 5"), "for lotteries use m_1"),
        (DESIGN + "seed: 1\nseed: 2", "line 3: duplicate key 'seed'"),
        (DESIGN + "seed: -1", "seed: should be greater"),
        (DESIGN + "replicates: yes", "cannot be true or false"),
        (DESIGN + "draws: 100", "too few to show convergence"),
        (DESIGN + "sweep: {design.M: [5, -5]}", "condition 'M--5': design: M[1]: should be"),
        (DESIGN + "conditions: {../up: {}}", "with letters, digits"),
        (DESIGN.replace("25", "10000000000"), "should be less than or equal to 1000000"),
        (DESIGN + "\tmodel: m_0", "line 2: not valid YAML"),
        (DESIGN + "seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("design: missing.json", "missing.json: cannot read it"),
        ("model: m_0", "design: this key is required"),
        ("", "expected 'key: value' lines"),
    ],
)
def test_recover_reports_invalid_study_in_one_line(text, message, tmp_path, capsys):
    (path := tmp_path / "study.yaml").write_text(text)
    assert main(["recover", str(path), "--out", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"seulab: error: {path}: ")
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_study_file_normalizes_encoding_case_and_number_format(encoding, tmp_path):
    expected = read_studies(
        tmp_path, DESIGN + "model: m_03\npriors:\n  alpha: lognormal(-1, 0.5)\n  beta_sd: 0.1"
    )
    variant = (
        DESIGN
        + "model: M_03\r\ntruth:\r\npriors:\r\n  alpha: Log-Normal( −1,.5 )\r\n  beta_sd: 1e-1"
    )
    assert (
        read_studies(tmp_path, variant, encoding)["main"].to_settings()
        == expected["main"].to_settings()
    )


def test_read_study_file_crosses_conditions_with_sweeps(tmp_path):
    text = DESIGN + "conditions: {few: {design: {R: 6}}, many: }\nsweep: {design.M: [5, 9]}"
    sizes = {
        name: (study.design.R, study.design.M, study.design.D)
        for name, study in read_studies(tmp_path, text).items()
    }
    assert sizes == {
        "few_M-5": (6, 5, 5),
        "few_M-9": (6, 9, 5),
        "many_M-5": (15, 5, 5),
        "many_M-9": (15, 9, 5),
    }


def test_design_path_is_relative_to_study_file_and_design_inherits_seed(tmp_path):
    design = StudyDesign(M=25, K=3, D=5, R=15, seed=7)
    design.save(tmp_path / "saved.json")
    assert read_studies(tmp_path, "design: saved.json")["main"].design == design
    for seed in ("7", "7.0", "'7'"):
        assert read_studies(tmp_path, f"{DESIGN}seed: {seed}")["main"].design == design


def test_sweep_overrides_nested_keys(tmp_path):
    text = "model: h_m01\ndesign: {N: 2, K: 3, S: 5, cells: {a: 2, b: 2}}\nconditions: {10: }\n"
    studies = read_studies(tmp_path, text + "sweep: {design.cells.a: [1, 3]}")
    assert {name: study.design.cell_count for name, study in studies.items()} == {
        "10_a-1": 2,
        "10_a-3": 6,
    }


def test_truth_overrides_omit_values_equal_to_priors(tmp_path):
    text = DESIGN + "truth: {delta_concentration: 1, alpha: 3}"
    assert read_studies(tmp_path, text)["main"].truth_overrides == {"alpha": 3}


def test_studies_that_differ_have_different_keys():
    design = {"M": 6, "N": 6, "K": 3, "D": 1, "R": 3, "S": 3, "max_alts_per_problem": 3}
    design |= {"cells": {"subject": 2, "condition": [1, 2, 4]}}
    design["predictors"] = {"age": [1, 1, 1, 2, 2, 2], "dose": [1, 5, 2, 2, 3, 9]}
    swapped = dict(zip(("dose", "age"), design["predictors"].values(), strict=True))
    relabelled = {"subject": 2, "condition": [1, 2, 8]}
    changes = [
        {},
        {"model": "h_m01"},
        {"model": "h_m01", "include": "standardized_features"},
        {"model": "h_m01", "pooling": {"beta": "partial"}},
        {"model": "h_m01", "truth": {"lapse": 0.1}},
        {"exclude": "lapse"},
        {"exclude": "lapse", "truth": {"lapse": 0.1}},
        {"exclude": "standardized_features"},
        {"priors": {"lapse": 0.1}},
        {"priors": {"lapse": 0.2}},
        {"priors": {"delta": [0.5, 0.5]}},
        {"priors": {"delta": [0.4, 0.6]}},
        {"priors": {"lapse_subject_sd": "half-normal(0, 2)"}},
        {"truth": {"lapse_subject_sd": 0}},
        {"pooling": {"beta": "shared"}},
        {"pooling": {"beta": "per_cell"}},
        {"formula": "beta ~ age"},
        {"formula": "beta ~ age", "pooling": {"beta": "shared"}},
        {"formula": "delta ~ age"},
        {"formula": "delta ~ age", "pooling": {"delta": "shared"}},
        {"formula": "delta ~ age", "design": design | {"predictors": swapped}},
        {"formula": "alpha ~ log(condition)"},
        {"formula": "alpha ~ log(condition)", "design": design | {"cells": relabelled}},
    ]
    studies = [Study.parse({"model": "auto", "design": design} | change) for change in changes]
    keys = list(map(compute_simulation_key, studies))
    assert len(set(keys)) == len(changes)
    restored = (Study.parse(study.to_settings() | {"design": study.design}) for study in studies)
    assert list(map(compute_simulation_key, restored)) == keys


def test_design_with_many_subjects_does_not_code_them():
    cells = {"subject": 1001, "condition": 2}
    assert StudyDesign(N=1, K=3, S=5, cells=cells).predictor_names == ("condition=2",)
    with pytest.raises(InputError, match="name a factor of decision makers 'subject'"):
        StudyDesign(N=1, K=3, S=5, cells={"agent": 1002})


KEYS = [
    *Study.model_fields,
    *("sweep", "conditions", "pipeline"),
    *(f"design.{key}" for key in GeneratorSettings.model_fields),
    *(f"priors.{key}" for key in Priors.model_fields),
    *(f"truth.{key}" for key in Truth.model_fields),
]


@pytest.mark.parametrize("key", KEYS)
@given(value=JSON | st.from_regex(r"(log|half-)?normal\([-\d.e, ]{0,7}\)", fullmatch=True))
def test_read_study_file_returns_study_or_raises_input_error_for_any_value(
    tmp_path_factory, key, value
):
    content = {"model": "h_m01", "design": {"M": 2, "K": 3, "D": 1, "R": 5, "cells": 2}}
    section, _, subkey = key.partition(".")
    content[section] = content.get(section, {}) | {subkey: value} if subkey else value
    try:
        is_handled = all(
            study.parameter_index.size
            for study in read_studies(tmp_path_factory.getbasetemp(), yaml.dump(content)).values()
        )
    except InputError as error:
        is_handled = "study.yaml: " in str(error)
    assert is_handled
