"""The manual's adaptive examples and the site's questions, answered by simulated subjects."""

import json
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from browser import PHONE_VIEWPORT, open_site
from test_docs import read_code_blocks, run_seulab_command

from seulab import AdaptiveExperiment
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions
from seulab.planning.adaptive.builder import build_adaptive_design
from seulab.planning.adaptive.procedure import AdaptiveState
from seulab.studies.study_file import resolve_study
from seulab.workflows.adaptive import tables

QUESTIONS = Path(__file__).parents[1] / "site" / "questions"
EXAMPLES = {name or language: text for language, name, text in read_code_blocks("adaptive.md")}
CURVATURE, LOSS_AVERSION = 0.5, 2


def choose_text(texts):
    """Return the index of the lottery that a subject with no noise prefers, from its words."""

    def compute_value(text):
        text = re.sub(r"\$(\d+) for sure", r"100% chance of \1", text)
        outcomes = np.array(re.findall(r"(\d+)% chance of \$?([-+]?\d+)", text), float)
        percentages, amounts = outcomes.T
        assert percentages.sum() == 100
        return percentages @ (abs(amounts) ** CURVATURE * np.where(amounts < 0, -LOSS_AVERSION, 1))

    return int(np.argmax(list(map(compute_value, texts))))


@pytest.fixture(autouse=True)
def study_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gambles.yaml").write_text(EXAMPLES["gambles.yaml"])


def test_every_example_has_a_test():
    assert list(EXAMPLES) == ["gambles.yaml", "session.py", "ask_model.py", "sh", "index.html"]


def test_laboratory_example_resumes_and_recovers_the_subject(monkeypatch):
    psychopy, screens = Mock(), []

    def wait_for_keys(keyList):
        screens.append(
            [call.kwargs["text"] for call in psychopy.visual.TextStim.call_args_list[-2:]]
        )
        return ["escape" if len(screens) == 5 else keyList[choose_text(screens[-1])]]

    psychopy.event.waitKeys = wait_for_keys
    monkeypatch.setitem(sys.modules, "psychopy", psychopy)
    for _ in range(2):
        exec(EXAMPLES["session.py"], {})
    assert screens[4] == screens[5]
    assert len(read_choices("choices_1.csv", ReaderOptions()).chosen) == 30
    summary = AdaptiveExperiment.load("subject_1.json").get_summary().set_index("parameter")
    for name, truth in (("curvature", CURVATURE), ("loss_aversion", LOSS_AVERSION)):
        low, high = summary.loc[name, ["q05", "q95"]]
        assert low < truth < high < 2 * low


def test_language_model_example_retries_and_stops_at_its_width(monkeypatch):
    openai, prompts = Mock(), []

    def create_completion(model, messages):
        prompts.append(messages[0]["content"])
        number = choose_text(prompts[-1].splitlines()[1:]) + 1
        content = "Either 1 or 2." if len(prompts) == 1 else f"Option {number}"
        return SimpleNamespace(choices=[SimpleNamespace(message=SimpleNamespace(content=content))])

    openai.OpenAI().chat.completions.create = create_completion
    monkeypatch.setitem(sys.modules, "openai", openai)
    monkeypatch.setenv("MODEL", "simulated")
    for _ in range(2):  # The second run finds a finished experiment, and asks nothing.
        exec(EXAMPLES["ask_model.py"], {})
    experiment = AdaptiveExperiment.load("model.json")
    assert len(prompts) - 1 == experiment.trial_count < 60
    low, high = experiment.get_summary().set_index("parameter").loc["curvature", ["q05", "q95"]]
    assert low < CURVATURE < high <= low + 0.25


def test_browser_example_gives_the_live_experiments_table(tmp_path):
    run_seulab_command(shlex.split(EXAMPLES["sh"]))
    Path("index.html").write_text(EXAMPLES["index.html"])
    experiment = AdaptiveExperiment("gambles.yaml")
    with open_site(tmp_path, PHONE_VIEWPORT) as (page, base_url, errors):
        page.goto(base_url)
        for _ in range(5):
            (buttons := page.locator("button")).first.wait_for()
            index = choose_text(buttons.all_inner_texts())
            buttons.nth(index).click()
            experiment.select_trial()
            experiment.record_choice(index)
        with page.expect_download() as download:
            page.get_by_text("Download your choices").click()
        download.value.save_as(tmp_path / "choices.csv")
        assert re.search(r"curvature: [\d.]+ \(90% interval", page.inner_text("main"))
    assert errors == []
    table = pd.read_csv("choices.csv")
    pd.testing.assert_frame_equal(table, experiment.get_choices()[table.columns], check_dtype=False)
    assert len(read_choices("choices.csv", ReaderOptions()).chosen) == 5


def test_committed_tree_has_its_studys_posterior_at_its_leaves():
    tree = json.loads((QUESTIONS / "tree.json").read_text())
    columns = ["p1", "p2", "x1", "x2"]
    study = resolve_study(QUESTIONS / "study.yaml")
    for answers in np.random.default_rng(0).integers(2, size=(3, tree["trials"])):
        node, rows = tree["root"], []
        for trial, index in enumerate(answers):
            rows += [tree["alternatives"][member] | {"problem": trial} for member in node["menu"]]
            node = node["next"][index]
        table = pd.DataFrame(rows)[["problem", *columns]]
        settings = study.to_settings() | {"design": table}
        design = build_adaptive_design(resolve_study(settings))
        assert design.describe_model() == tree["model"]
        pool = tables.tabulate_pool(design)[columns].reset_index(names="member")
        state = AdaptiveState.start(design, 0)
        menus = table.merge(pool, how="left")["member"].to_numpy().reshape(-1, 2)
        for menu, index in zip(menus.tolist(), answers, strict=True):
            state = state.add_choice(menu, index)
        summary = tables.tabulate_summary(state).set_index("parameter")
        for name, quantiles in node["estimates"].items():
            expected = np.log(summary.loc[name, "q05":].to_numpy(float))
            assert np.abs(np.log(quantiles) - expected).max() < 0.12 * np.ptp(expected)


def test_site_questions_work_by_keyboard_and_by_pointer_on_a_phone(tmp_path):
    # The page's raw HTML, with its includes resolved as Quarto resolves them.
    source = (QUESTIONS.parents[1] / "foundations" / "your-utility.qmd").read_text("utf-8")
    html = re.sub(
        r"\{\{< include \.\./site/questions/(\S+) >\}\}",
        lambda match: (QUESTIONS / match[1]).read_text("utf-8"),
        re.search(r"(?s)```\{=html\}\n(.*?)```", source)[1],
    )
    head = '<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">'
    Path("index.html").write_text(head + html, "utf-8")
    with open_site(tmp_path, PHONE_VIEWPORT) as (page, base_url, errors):
        buttons, results = page.locator("#questions-menu button"), []

        def press_enter_on(index):
            buttons.first.focus()
            for key in ["Tab"] * index + ["Enter"]:
                page.keyboard.press(key)

        def answer_questions(answer):
            for number in range(1, 13):
                assert f"Question {number} of 12" in page.inner_text("#questions-prompt")
                answer(choose_text(buttons.all_inner_texts()))
            results.append(page.inner_text("#questions-form"))

        page.goto(base_url)
        answer_questions(press_enter_on)
        assert page.evaluate("document.activeElement.id") == "questions-prompt"
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
        form, table = (page.locator(name).bounding_box() for name in ("#questions-form", "table"))
        assert table["x"] + table["width"] < form["x"] + form["width"]
        low, high = map(float, page.inner_text("#questions-curvature td >> nth=1").split(" to "))
        page.get_by_text("Back").click()
        assert "Question 12 of 12" in page.inner_text("#questions-prompt")
        for answer in (lambda i: page.keyboard.press(str(i + 1)), lambda i: buttons.nth(i).click()):
            page.get_by_text("Start again").click()
            answer_questions(answer)
    assert errors == []
    assert low < CURVATURE < high < 1
    assert "averse to risk" in results[0]
    assert results == results[:1] * 3
