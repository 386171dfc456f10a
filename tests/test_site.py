"""The parts of the site that need no render. tests/test_pipeline.py tests the rendered site."""

import base64
import codecs
import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import matplotlib as mpl
import pandas as pd
import pytest
import yaml
from matplotlib.image import imread

import seulab
from analysis.api_reference import show_api_reference
from seulab.pipeline.postprocessing import postprocess_site
from seulab.pipeline.site_variables import build_site_variables
from seulab.reporting.plots.narrow import stack_panels
from seulab.reporting.plots.style import STYLE, add_legend, create_panels
from seulab.site import show_table
from seulab.site.page import encode_figure

ROOT = Path(__file__).parents[1]
URL = "https://example.org/lab/seulab"


@pytest.mark.parametrize(
    ("remote", "expected_url"),
    [
        (URL, URL),
        ("https://user:secret@example.org/lab/seulab.git", URL),
        ("git@example.org:lab/seulab.git", URL),
        ("ssh://git@example.org:2222/lab/seulab.git/", URL),
        ("git@alias:lab/seulab.git", None),
        ("/home/user/seulab", None),
        ("https://example.org/lab/$(command)", None),
        (None, None),
    ],
)
def test_address_comes_from_the_remote_or_is_omitted(remote, expected_url, tmp_path):
    shutil.copy(ROOT / "CITATION.cff", tmp_path)
    if remote:
        subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
        subprocess.run(["git", "remote", "add", "origin", remote], cwd=tmp_path, check=True)
    variables = build_site_variables(tmp_path)
    urls = re.findall(r"\w+://[^)>\s]+", " ".join(variables.values()))
    assert urls == ([expected_url] * 3 if expected_url else [])
    assert variables["install_target"] == (f"git+{URL}" if expected_url else ".")
    assert seulab.__version__ in variables["citation"]


def test_citation_file_has_the_package_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == seulab.__version__


def test_every_page_is_in_the_sidebar():
    configuration = (ROOT / "_quarto.yml").read_text()
    patterns = yaml.safe_load(configuration)["project"]["render"]
    pages = [path.relative_to(ROOT).as_posix() for glob in patterns for path in ROOT.glob(glob)]
    sidebar = configuration.partition("  sidebar:")[2]
    assert sorted(re.findall(r"\S+\.q?md$", sidebar, re.MULTILINE)) == sorted(pages)


def test_downloaded_table_has_a_byte_order_mark_and_no_formula():
    table = pd.DataFrame({"Name": ["α₀", "sub-1"], "Slope": ["-1.5 (-2 to 0)", "-3"], "x": -0.5})
    content = base64.b64decode(re.search(r"base64,([^)]*)", show_table(table, "table").text)[1])
    assert content.startswith(codecs.BOM_UTF8)
    rows = content.decode("utf-8-sig").splitlines()
    assert rows == ["Name,Slope,x", "α₀,−1.5 (−2 to 0),-0.5", "sub-1,-3,-0.5"]


def create_figure():
    figure, panels = create_panels(3, 3, sharey=True)
    for index, axes in enumerate(panels):
        axes.plot([0, 1], [0, 1], label=f"The series of panel number {index}")
        axes.set_title("A title that needs the whole width of one panel")
    panels[0].set_yticks([0, 1], ["A row with a name that is very long", "Short"])
    figure.supxlabel("A label that all of the panels share, and that is rather long")
    add_legend(figure)
    return figure


def test_stacked_panels_each_have_row_names_and_fit_the_image():
    with mpl.rc_context(STYLE):
        stack_panels(figure := create_figure())
        figure.draw_without_rendering()
    assert len({axes.get_position().x0 for axes in figure.axes}) == 1
    assert all(axes.get_yticklabels()[1].get_text() == "Short" for axes in figure.axes)
    content = figure.get_tightbbox()
    assert 0 <= content.x0 < content.x1 <= figure.get_figwidth()
    assert 0 <= content.y0 < content.y1 <= figure.get_figheight()


def test_postprocessing_splits_figures_and_removes_code_from_the_index(tmp_path):
    (image_path := tmp_path / "index_files" / "a.png").parent.mkdir()
    image_path.write_bytes(encode_figure(create_figure()))
    (tmp_path / "index.html").write_text(
        '<details class="code-fold"><summary>Code</summary>\n<pre>a &lt; b</pre></details>'
        '<math><mi>α</mi><annotation>\\alpha</annotation></math><img src="index_files/a.png">'
    )
    entry = {"href": "index.html#a", "text": html.escape("Code\na < b\nα\\alpha < 1")}
    (tmp_path / "search.json").write_text(json.dumps([entry]))
    for _ in range(2):
        postprocess_site(tmp_path)
        assert json.loads((tmp_path / "search.json").read_text())[0]["text"] == "α &lt; 1"
        assert (tmp_path / "index.html").read_text().count("a-narrow.png") == 1
    wide, narrow = (imread(image_path.with_stem(stem)).shape for stem in ("a", "a-narrow"))
    assert (wide[0] < wide[1], narrow[0] > narrow[1]) == (True, True)


def test_api_reference_has_every_public_name_and_documented_section():
    text = show_api_reference(seulab).text
    assert [name for name in seulab.__all__ if f"(#seulab.{name}" not in text] == []
    assert "{#seulab.FitResult.load}" in text
    assert "\n---" not in text, "a docstring's section was not parsed"
    entry = text.partition("{#seulab.alpha_prior}")[2].partition("\n## ")[0]
    for part in ("seulab.alpha_prior(study, low", "`low`, `high`", "**Returns**", ">>> alpha"):
        assert part in entry
