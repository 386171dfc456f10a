"""What a reader sees of the reports in Chromium, and of results and figures in a Jupyter kernel."""

import base64
import re

import nbformat
import pytest
from browser import DESKTOP_VIEWPORT, LAPTOP_VIEWPORT, PHONE_VIEWPORT, find_layout_errors, open_site
from nbclient import NotebookClient
from test_fit_outputs import STORED, build_result, replace_record
from test_fit_report import build_named_result
from test_model_recovery import STUDY
from test_preference_outputs import build_amount_table

import seulab
from seulab.workflows.fit.report import render_fit_report
from seulab.workflows.plan.report import build_plan_report
from seulab.workflows.recover.report import build_recovery_report

pytestmark = pytest.mark.xdist_group("fit_outputs")
STORED_RECOVERY = STORED / "0.8.0" / "recovery"
STORED_PLAN = STORED / "0.8.0" / "plan"
#: For each table: whether it overflows, and whether its hint is shown.
HINT_SCRIPT = """() => [...document.querySelectorAll(".scroller")].map((element) => [
    element.scrollWidth > element.clientWidth,
    element.previousElementSibling.checkVisibility({ visibilityProperty: true }),
])"""
#: For each image: the height in pixels of its 9-point text, from the PNG's resolution.
FONT_SIZE_SCRIPT = """() => [...document.images].map((image) => {
    const bytes = Uint8Array.fromBase64(image.currentSrc.split(",")[1]);
    const view = new DataView(bytes.buffer);
    const index = String.fromCharCode(...bytes.slice(0, 400)).indexOf("pHYs");
    const inches = view.getUint32(16) / view.getUint32(index + 4) / 0.0254;
    return ((9 / 72) * image.width) / inches;
})"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Return a directory with a result of each kind."""
    directory = tmp_path_factory.mktemp("results")
    build_named_result().save(directory / "named")
    gambles = build_result(build_amount_table(), include="tk_weighting")
    (directory / "gambles").mkdir()
    markup = render_fit_report(replace_record(gambles, source="gambles_" * 12 + ".csv"))
    (directory / "gambles" / "report.html").write_text(markup, "utf-8")
    seulab.recover(STUDY, out=directory / "models", cores=1, progress=False)
    (directory / "recovery").mkdir()
    markup = build_recovery_report(seulab.RecoveryResult.load(STORED_RECOVERY)).render()
    (directory / "recovery" / "report.html").write_text(markup, "utf-8")
    (directory / "plan").mkdir()
    markup = build_plan_report(seulab.PlanResult.load(STORED_PLAN)).render()
    (directory / "plan" / "report.html").write_text(markup, "utf-8")
    return directory


def test_reports_are_whole_and_legible_at_three_widths(directory):
    overflow_count = 0
    with open_site(directory, PHONE_VIEWPORT) as (page, base_url, errors):
        for path in sorted(directory.glob("*/report.html")):
            page.goto(f"{base_url}{path.parent.name}/report.html")
            for viewport in (DESKTOP_VIEWPORT, LAPTOP_VIEWPORT, PHONE_VIEWPORT):
                page.set_viewport_size(viewport)
                assert find_layout_errors(page) == [], (path, viewport)
                assert min(page.evaluate(FONT_SIZE_SCRIPT)) > 10, (path, viewport)
                hints = page.evaluate(HINT_SCRIPT)
                assert all(overflows == is_shown for overflows, is_shown in hints), (path, viewport)
                overflow_count += sum(overflows for overflows, _ in hints)
    assert overflow_count
    assert errors == []


def test_first_screen_has_the_data_verdict_findings_and_symbols(directory):
    with open_site(directory, DESKTOP_VIEWPORT) as (page, base_url, _):
        page.goto(f"{base_url}named/report.html")
        for text in ("<pilot>.csv", "Can it be trusted?", "Sensitivity α is", "The lapse rate: "):
            box = page.get_by_text(text).first.bounding_box()
            assert box["y"] + box["height"] < DESKTOP_VIEWPORT["height"], text


def test_comparison_of_saved_fits_displays_its_verdicts_and_scores():
    scores = seulab.FitResult.load(STORED / "0.10.0" / "fit").comparison
    markup = seulab.ComparisonResult(scores, scores[:0], "choice", ("<a> is ahead.",))._repr_html_()
    assert "<p>&lt;a&gt; is ahead.</p>" in markup
    assert re.findall("<div>(.*?)</div></th>", markup) == scores["model"].tolist() != []


def test_kernel_displays_results_as_html_and_figures_as_images(directory):
    paths = {
        "FitResult": directory / "named",
        "PlanResult": STORED_PLAN,
        "RecoveryResult": STORED_RECOVERY,
        "ModelRecoveryResult": directory / "models",
    }
    sources = [
        "import seulab, sys",
        *(f"seulab.{name}.load({str(path)!r})" for name, path in paths.items()),
        f"seulab.plots.plot_subjects(seulab.FitResult.load({str(paths['FitResult'])!r}))",
        "assert not {'jax', 'matplotlib.pyplot'} & set(sys.modules)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook, kernel_name="python3", timeout=600).execute()
    # A warning, or a figure that was shown twice, would be a second output.
    *results, figure = (output["data"] for cell in notebook.cells for output in cell["outputs"])
    assert len(results) == len(paths)
    assert base64.b64decode(figure["image/png"]).startswith(b"\x89PNG")
    for (name, path), data in zip(paths.items(), results, strict=True):
        assert data["text/plain"] == str(getattr(seulab, name).load(path))
        assert "Methods and references</summary>" in data["text/html"]
        assert not re.search("<(script|html|body|pilot)", data["text/html"])

    # In a host page, the output styles only itself, and its sections open.
    host = f'<!DOCTYPE html><meta charset="utf-8"><h2>Host</h2>{results[0]["text/html"]}<dl></dl>'
    (directory / "host.html").write_text(host, "utf-8")
    with open_site(directory, DESKTOP_VIEWPORT) as (page, base_url, _):
        page.goto(f"{base_url}host.html")
        assert page.evaluate("getComputedStyle(document.body.lastChild).display") == "block"
        assert page.get_by_text("What was found").is_visible()
        assert page.locator("img:visible").count() == 0
        page.get_by_text("Subjects", exact=True).click()
        assert page.locator("img:visible").count() == 1
