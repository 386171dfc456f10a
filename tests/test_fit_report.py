"""What a fit's text, report and figures tell a reader, from prior draws in place of a posterior."""

import html
import re
from dataclasses import replace
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from test_fit_outputs import STORED, build_result, build_table, replace_record
from test_preference_outputs import build_amount_table

from seulab import FitResult, InputError, plots
from seulab.inference.options import UNCONVERGED
from seulab.reporting.plots.names import format_name_key, format_tick_labels
from seulab.reporting.plots.narrow import stack_panels
from seulab.reporting.references import REFERENCES
from seulab.workflows.fit.methods_text import format_methods
from seulab.workflows.fit.report import render_fit_report
from seulab.workflows.fit.source import describe_source

pytestmark = pytest.mark.xdist_group("fit_outputs")
LONG_NAMES = [f"participant_2026-03-14_session-A_{n}_laboratory-Zurich_left-handed" for n in (1, 2)]
#: No font has an unassigned code point, whichever fonts the machine has.
UNDRAWABLE_NAME = "\u0378\u0379"
#: The default font lacks the hiragana, which another font that Matplotlib bundles has.
NAMES = ["6", "王小明", "محمد عبد الله", "の", "$5 & <b>$", UNDRAWABLE_NAME, *LONG_NAMES]


def build_named_result():
    counts = {name: {"1": 6, "2": 6} for name in NAMES}
    return replace_record(build_result(build_table(counts)), source="<pilot>.csv")


@pytest.fixture(scope="module")
def result():
    return build_named_result()


@pytest.fixture(scope="module")
def gambles():
    return build_result(build_amount_table(), include="tk_weighting", level=0.95)


def remove_findings(result):
    return replace(
        replace_record(result, limits=[]),
        checks=result.checks.assign(fails=False),
        sensitivity=result.sensitivity.assign(notable=False),
    )


def extract_text(markup):
    return html.unescape(re.sub("<[^>]*>", " ", markup.partition("<body>")[2]))


def get_row_labels(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def test_report_opens_with_data_verdict_findings_and_symbols_and_gives_each_warning_once(result):
    families = "log_alpha", "delta", "eta", "cells", "ridge"
    limits = [{"affects": [name], "text": f"Warning on {name}."} for name in families]
    markup = render_fit_report(replace_record(result, limits=limits))
    opening = extract_text(markup.partition("<h2>")[0])
    phrases = "in <pilot>.csv", "8 subjects", "Can it be trusted?", "Sensitivity α is", "Symbols"
    indices = [opening.index(phrase) for phrase in phrases]
    assert indices == sorted(indices)
    assert [markup.count(limit["text"]) for limit in limits] == [1] * len(limits)
    symbols = "".join(re.findall("<dt>(.*?)</dt>", markup))
    assert set(re.findall("[α-ω]", extract_text(markup))) == set(re.findall("[α-ω]", symbols))
    assert re.findall("<h2>(.*?)</h2>", markup)[-1] == "Methods and references"


def test_verdict_depends_on_convergence_checks_and_warnings(result):
    clean = remove_findings(result)
    assert "There is no warning" in str(clean)
    warned = replace_record(clean, limits=[{"affects": ["delta"], "text": "Not identified."}])
    assert "But some estimates rest partly" in str(warned)
    failed = replace(
        clean, checks=clean.checks.assign(fails=clean.checks.index == clean.checks.index[-1])
    )
    assert f"the model fails 1 of {len(clean.checks)} predictive checks" in str(failed)
    unconverged = replace_record(clean, status=UNCONVERGED, reason="R-hat is 1.2")
    assert "fit converged" not in str(unconverged)
    assert "The fit did not converge." in format_methods(unconverged)


def test_numbers_that_are_names_say_what_they_name(result):
    subjects = result.subjects.assign(alpha_q50=np.where(result.subjects.subject == "6", 0, 1))
    text = str(replace(result, subjects=subjects))
    assert "for subject 6 up to" in text
    assert "In the population, the ratio of sensitivity, condition 2 / condition 1, is" in text


def test_ratio_between_two_subjects_is_not_called_the_populations():
    text = str(build_result(build_table({"1": {"A": 6}, "2": {"A": 6}}).drop(columns="condition")))
    assert "\nThe ratio of sensitivity, subject 2 / subject 1, is" in text


def test_prior_warning_is_one_paragraph_with_each_size_and_direction(result):
    rows = [
        ("γ prior twice as wide", "the ratio 2 / 1", -0.84, 0.01, True),
        ("σ prior twice as wide", "δ₁", 0.7, 0.01, True),
        ("σ prior twice as wide", "γ₀", 2.31, 0.01, True),
        ("τ prior twice as wide", "δ₁", 0.4, 0.01, False),
    ]
    table = pd.DataFrame(rows, columns=result.sensitivity.columns)
    (line,) = (x for x in str(replace(result, sensitivity=table)).splitlines() if "as wide" in x)
    assert line.endswith(
        "With the σ prior twice as wide, the intercept of log α would rise by 2.3 posterior SDs "
        "and δ₁ would rise by 0.7. With the γ prior twice as wide, the ratio condition 2 / "
        "condition 1 would fall by 0.8 posterior SDs."
    )


def test_methods_state_the_fit_and_list_exactly_the_works_that_they_cite(gambles):
    text = extract_text(render_fit_report(gambles)).partition("Methods and references")[2]
    listed = {key for key, reference in REFERENCES.items() if reference.entry in text}
    assert listed == {"helzner2026", "tversky1992", "neal2011", "vehtari2021"}
    for phrase in ("18 choices of 3 subjects", "2 chains of 50 ", "central 95%", "−λ(−x)^r"):
        assert phrase in text
    for key, prior in gambles.record["priors"].items():
        assert key not in gambles.posterior["posterior"] or f"{prior} for" in text
    assert not re.search("Dirichlet|coefficients of", text)
    assert float(re.search(r"R-hat was (\S+)", text)[1]) >= gambles.summary.rhat.max()


@pytest.mark.parametrize("release", ["v1", "0.7.0", "0.10.0"])
def test_earlier_fit_has_methods_and_figures(release):
    stored = FitResult.load(STORED / release / "fit")
    assert f"seulab {stored.record['versions']['seulab']}," in format_methods(stored)
    assert len(get_row_labels(plots.plot_cells(stored).axes[0])) == len(stored.cells)


@pytest.mark.parametrize(
    ("paths", "sheet", "expected"),
    [
        (["secret/a.xlsx"], "Run 2", "a.xlsx (sheet Run 2)"),
        (["a.csv", "b.csv"], None, "a.csv and b.csv"),
        (["raw/1/beh.csv", "raw/2/beh.csv"], None, "2 files in raw"),
        ([f"raw/{number}.csv" for number in range(40)], None, "40 files in raw"),
        (["raw/sub-1/.."], None, "raw"),
    ],
)
def test_source_names_files_without_their_location(paths, sheet, expected):
    assert describe_source(list(map(Path, paths)), sheet) == expected


def test_subject_figure_is_sorted_and_keeps_each_name_with_its_estimates(result):
    settings = dict(mpl.rcParams)
    figure = plots.plot_subjects(result, ["lapse", "alpha"])
    assert dict(mpl.rcParams) == settings
    subjects = result.subjects.assign(label=format_tick_labels(result.subjects.subject))
    subjects = subjects.sort_values("lapse_q50", ascending=False)
    assert get_row_labels(figure.axes[0]) == subjects.label.tolist()
    for axes, name in zip(figure.axes, ["lapse", "alpha"], strict=True):
        np.testing.assert_array_equal(axes.lines[0].get_xdata(), subjects[f"{name}_q50"])


def test_names_are_drawn_whole_or_are_numbered_in_a_key():
    labels, key = format_tick_labels(NAMES), format_name_key(NAMES)
    assert len(set(labels)) == len(NAMES)
    for number, (name, label) in enumerate(zip(NAMES, labels, strict=True), 1):
        assert (label == name) != (label.startswith(f"#{number}") and f"#{number} is {name}" in key)
    assert labels[2:6] == [*NAMES[2:5], "#6"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [NAMES, [str(number) for number in range(20)]])
def test_row_labels_have_glyphs_and_do_not_overlap_or_leave_the_figure(result, names):
    rows = result.subjects.iloc[np.arange(len(names)) % len(NAMES)].assign(subject=names)
    parameters = ["alpha", "utility_2", "position_bias", "lapse"]
    figure = plots.plot_subjects(replace(result, subjects=rows), parameters)
    for change_layout in (lambda _: None, stack_panels):
        change_layout(figure)
        figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
        assert len(boxes) == len(names)
        assert all(box.x0 >= 0 and box.count_overlaps(boxes) == 1 for box in boxes)


def test_figures_show_the_results_values_at_its_level(result, gambles):
    (axes,) = plots.plot_ratios(result).axes
    assert get_row_labels(axes) == ["condition 2 /\ncondition 1"]
    assert axes.lines[0].get_xdata().tolist() == result.ratios.q50.tolist()
    segments = plots.plot_cells(gambles).axes[0].collections[0].get_segments()
    cells = gambles.cells.sort_values("alpha_q50", ascending=False)
    np.testing.assert_allclose(np.array(segments)[..., 0], cells[["alpha_q025", "alpha_q975"]])
    titles = [axes.get_title() for axes in plots.plot_preferences(gambles).axes]
    assert titles == ["Utility", "Weighting, gains", "Weighting, losses"]


def test_comparison_figure_keeps_each_subject_with_its_difference(result):
    differences = [3.0, -1, 9, 0, 2, 5, -7, 1]
    table = pd.DataFrame({"subject": NAMES, "model": "m_1", "difference": differences})
    table = table.assign(difference_se=1.0, favours="")
    (axes,) = plots.plot_comparison(replace(result, subject_comparison=table)).axes
    assert get_row_labels(axes)[:2] == [NAMES[2], "#6"]
    assert axes.lines[1].get_xdata().tolist() == sorted(differences, reverse=True)


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (plots.plot_preferences, "neither amounts nor"),
        (plots.plot_comparison, "no comparison by subject"),
        (lambda result: plots.plot_subjects(result, "alpah"), "'alpah' .* 'alpha'"),
        (
            lambda result: plots.plot_subjects(replace(result, subjects=result.subjects[:1])),
            "fewer",
        ),
        (lambda result: plots.plot_ratios(replace(result, ratios=result.ratios[:0])), "no ratios"),
    ],
)
def test_plot_names_what_the_result_lacks(result, plot, message):
    with pytest.raises(InputError, match=message):
        plot(result)
