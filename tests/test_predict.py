"""`FitResult.predict` and `seulab predict`, against calculations that share no code with them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from prior_fits import CASES, MILD_ALPHA, build_menus, build_prior_fit, get_case, get_draws
from scipy.special import expit, logit, softmax

from seulab import FitResult, InputError
from seulab.cli import main
from seulab.model import cell_effects, menu_prediction
from seulab.workflows.fit import prediction
from seulab.workflows.fit.stored_model import load_data_model
from seulab.workflows.fit.transfer import stack_draws

pytestmark = pytest.mark.xdist_group("fit_outputs")
ESTIMATES = ["probability", "q05", "q50", "q95"]
#: The draws are in single precision.
TOLERANCE = 2e-5


@pytest.fixture
def in_process(monkeypatch, tmp_path):
    """Predict in this process, which has already imported JAX."""
    with ThreadPoolExecutor(1) as pool:
        pool.create_temporary_path = lambda suffix: tmp_path / f"draws{suffix}"
        monkeypatch.setattr(prediction.workers, "open_pool", lambda *_: nullcontext(pool))
        yield


def assert_summarizes(actual, probabilities):
    """Compare the rows of `actual` with `probabilities`, which are draws x rows."""
    expected = [probabilities.mean(axis=0), *np.quantile(probabilities, [0.05, 0.5, 0.95], axis=0)]
    np.testing.assert_allclose(actual[ESTIMATES].T, expected, atol=TOLERANCE)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("case", CASES)
def test_part_of_the_fitted_table_gets_the_fit_s_own_likelihood(case):
    """That part has other means, SDs, levels and extreme amounts than the whole."""
    table, result = get_case(case)
    part = table.query("condition == 'B' and problem in (1, 2)").sample(frac=1, random_state=0)
    actual = result.predict(part.drop(columns="chosen"))
    assert actual["problem"].tolist() == part["problem"].astype(str).tolist()
    ids = result.posterior["constant_data"].to_dataset().to_dataframe().reset_index(drop=True)
    chosen = actual[part["chosen"].to_numpy() == 1]
    columns = chosen.merge(ids.reset_index(), on=["subject", "condition", "problem"])["index"]
    log_likelihood = result.posterior["log_likelihood"]["chosen"].values
    assert_summarizes(chosen, np.exp(log_likelihood.reshape(-1, len(ids))[:, columns]))


def compute_paired_probabilities(table, result, menu, cell):
    """State the model of the case "paired" on one `menu`, for a fitted `cell` at another age."""
    cells = table.drop_duplicates(["subject", "condition"])
    problems = table.drop_duplicates(["subject", "condition", "problem"])
    age_change = menu["age"].iloc[0] - cells.query("subject == @cell[0]")["age"].iloc[0]
    age_change /= cells["age"].std(ddof=0)
    log_doses = np.log(problems["dose"])
    dose = (np.log(menu["dose"].iloc[0]) - log_doses.mean()) / log_doses.std(ddof=0)

    def get_cell(name):
        return get_draws(result, name, cell=" / ".join(cell))

    def get_slope(name, term):
        return get_draws(result, f"{name}_coefficient", **{f"{name}_term": term})

    gamma = {term: get_draws(result, "gamma", predictor=term) for term in ("age", "log(dose)")}
    alpha = np.exp(get_cell("log_alpha") + gamma["age"] * age_change + gamma["log(dose)"] * dose)
    delta = get_cell("delta_cell")
    middle = expit(logit(delta[:, 0]) - get_slope("delta", "log(dose)")[:, 0] * dose)
    utilities = np.column_stack([0 * middle, middle, 0 * middle + 1])
    features = table[["w1", "w2"]].dropna()
    scores = ((menu[["w1", "w2"]] - features.mean()) / features.std(ddof=0)).assign(intercept=1)
    contrasts = get_cell("beta_cell") + get_slope("beta", "log(dose)") * dose
    logits = np.pad(contrasts @ scores.to_numpy().T, [(0, 0), (1, 0), (0, 0)])
    beliefs = np.where(menu["p1"].isna(), softmax(logits, 1), menu[["p1", "p2", "p3"]].T)
    eta = np.einsum("dk,dks->ds", utilities, beliefs)
    bias = np.pad(get_cell("position_bias_cell"), [(0, 0), (1, 0)])
    bias = bias[:, menu["position"] - 1] if "position" in menu else 0
    lapse = expit(logit(get_cell("lapse_cell")) + get_slope("lapse", "age") * age_change)[:, None]
    return (1 - lapse) * softmax(alpha[:, None] * eta + bias, axis=1) + lapse / len(menu)


@pytest.mark.usefixtures("in_process")
def test_new_menu_with_positions_and_predictors_matches_a_direct_calculation():
    table, result = get_case("paired")
    menu = pd.DataFrame(
        {"subject": "bob", "problem": "new", "age": 61, "dose": 7.5, "position": [3, 1, 2]}
        | {"w1": [80, 35, None], "w2": [-3.2, -2.9, None]}
        | {"p1": [None, None, 0.2], "p2": [None, None, 0.5], "p3": [None, None, 0.3]}
    )
    actual = result.predict(menu)
    assert actual["condition"].tolist() == [*"AAABBBCCC"]
    assert not actual["is_new_subject"].any()
    for condition in "AB":
        expected = compute_paired_probabilities(table, result, menu, ("bob", condition))
        assert_summarizes(actual.query("condition == @condition"), expected)
    menu = menu.drop(columns="position")
    expected = compute_paired_probabilities(table, result, menu, ("bob", "A"))
    assert_summarizes(result.predict(menu).query("condition == 'A'"), expected)


@pytest.mark.usefixtures("in_process")
def test_amounts_beyond_the_fitted_range_keep_the_fit_s_scale():
    table = build_menus("amounts", {"ann": "A"}).drop(columns=["ambiguity", "position"])
    result = build_prior_fit(table, exclude="lapse", priors=MILD_ALPHA)
    x = np.array([[-90, 5, 200], [3, 3, 3]])
    p = np.array([[0.5, 0.2, 0.3], [1, 0, 0]])
    menu = pd.DataFrame(np.hstack([x, p]), columns=["x1", "x2", "x3", "p1", "p2", "p3"])
    r, loss_aversion, alpha = (
        get_draws(result, name)[:, None] for name in ("curvature", "loss_aversion", "alpha")
    )

    def compute_utility(amounts):
        return np.abs(amounts) ** r * np.where(amounts < 0, -loss_aversion, 1)

    scale = compute_utility(table["x2"].max()) - compute_utility(table["x1"].min())
    eta = np.column_stack([compute_utility(x[i]) @ p[i] for i in range(2)]) / scale
    assert_summarizes(result.predict(menu.assign(problem=1)), softmax(alpha * eta, axis=1))


@pytest.fixture(scope="module")
def wide_fit():
    """Ordinal utilities of the amounts 0, 5, 13 and 20, from a wide table."""
    table = pd.DataFrame({"prize": [13, 20] * 4, "odds": np.linspace(0.1, 0.9, 8)})
    alternatives = {"risky": {"x": [0, "prize"], "p": ["rest", "odds"]}, "safe": {"x": [5]}}
    mapping = {"choice": "answer", "alternatives": alternatives}
    table = table.assign(answer=["risky", "safe"] * 4, participant="ann")
    options = {"wide": mapping, "columns": {"subject": "participant"}}
    return build_prior_fit(table, model="m_1", priors=MILD_ALPHA, **options)


@pytest.mark.usefixtures("in_process")
def test_ordinal_utilities_are_those_of_the_fit_s_amounts(wide_fit):
    utilities = get_draws(wide_fit, "delta").cumsum(axis=1)
    eta = np.column_stack([0.3 * utilities[:, 1], utilities[:, 0]])
    expected = softmax(get_draws(wide_fit, "alpha")[:, None] * eta, axis=1)
    actual = wide_fit.predict(pd.DataFrame({"prize": [13], "odds": [0.3]}))
    assert actual["alternative"].tolist() == ["risky", "safe"]
    assert_summarizes(actual, expected)
    long_table = pd.DataFrame(
        {"problem": 1, "x1": [13, 5], "p1": [0.3, 1], "x2": 0, "p2": [0.7, 0]}
    )
    assert_summarizes(wide_fit.predict(long_table), expected)
    with pytest.raises(InputError, match="no utility for the amount 14, only for 0, 5, 13, 20"):
        wide_fit.predict(pd.DataFrame({"prize": [13, 14], "odds": 0.3}))
    with pytest.raises(InputError, match="only subject 'ann'"):
        wide_fit.predict(pd.DataFrame({"prize": [13], "odds": 0.3, "participant": "bob"}))


@pytest.mark.parametrize("subject", ["bob", "cy", "new"])
def test_unfitted_cell_has_the_conditional_distribution_of_its_effects(subject):
    """Repeat one draw, and condition the joint normal of a subject's residuals directly."""
    _, result = get_case("value terms")
    spec, count = load_data_model(result).posterior_spec, 20_000
    rows = stack_draws(result, spec)[:, 0, :1].astype(float).repeat(count, axis=1)
    cells = [i for i, name in enumerate(spec.problems.cell_names) if name.startswith(subject)]
    predictors = {name: m.cell_values[[2]] for name, m in spec.design_matrices.items()}  # In C.
    block = spec.cell_block[cells[0]] if cells else cell_effects.UNFITTED
    targets = cell_effects.TargetCells(
        np.array([cell_effects.UNFITTED]), np.array([block]), predictors
    )
    values = spec.parameter_index.to_values(rows)
    variates = cell_effects.draw_cell_variates(spec, count, 0)
    actual = cell_effects.compute_target_values(spec, values, targets, variates)
    names = {
        "alpha": ("gamma0", "gamma", "sigma", "log_alpha"),
        "curvature": (
            "curvature",
            "curvature_coefficient",
            "curvature_subject_sd",
            "curvature_cell",
        ),
    }
    for link, (intercept, coefficient, subject_sd, cell) in names.items():
        to_link = np.log if link == "curvature" else np.asarray
        means = spec.design_matrices[link].cell_values @ values[coefficient][:, 0]
        means += to_link(values[intercept][0])
        covariance = values[f"{link}_interaction_sd"][0] ** 2 * np.eye(len(cells) + 1)
        covariance += values[subject_sd][0] ** 2
        weights = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
        mean = means[2] + weights @ (to_link(values[cell][cells, 0]) - means[cells])
        sd = np.sqrt(covariance[0, 0] - weights @ covariance[1:, 0])
        draws = to_link(actual[cell][0])
        assert abs(draws.mean() - mean) < 4 * sd / count**0.5
        assert abs(draws.std() / sd - 1) < 4 / (2 * count) ** 0.5


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("case", ["paired", "value terms", "hierarchical preset"])
def test_new_subject_depends_on_no_other_row_or_chunk(case, monkeypatch):
    table, result = get_case(case)
    menus = table.query("subject in ('bob', 'cy') and condition == 'B' and problem < 2")
    whole = result.predict(menus.replace({"subject": {"cy": "zed"}}))
    assert whole["is_new_subject"].tolist() == (menus["subject"] == "cy").tolist()
    monkeypatch.setattr(menu_prediction, "_MAX_CHUNK_SIZE", 200)
    alone = result.predict(menus.query("subject == 'cy'").drop(columns="subject"))
    assert alone["is_new_subject"].all()
    np.testing.assert_allclose(alone[ESTIMATES], whole.query("is_new_subject")[ESTIMATES], 1e-5)
    np.testing.assert_allclose(alone.groupby("problem")["probability"].sum(), 1, 1e-5)


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        ("paired", {"condition": "D"}, "row 1: the fit has no condition 'D'"),
        ("paired", {"position": [1, 4]}, "row 2: the fit has no position '4'; it has 1, 2, 3"),
        ("paired", {"age": "old"}, "age should be a number"),
        ("paired", {"age": None}, "age"),
        ("paired", {"dose": 0}, r"log\(dose\) is -inf"),
        ("pooled preset", {"dose": 9}, "not among the fit's categories"),
        ("pooled preset", {"dose": 0}, "not among the fit's categories"),
        ("fixed", {"x1": 0, "x2": 1, "x3": 2}, "it has amounts, but the fit's consequences had"),
        ("fixed", {"p1": 0.5, "p2": 0, "p3": 0.5, "ambiguity": 0.2}, "the fit had no ambiguity"),
        ("fixed", {"p4": 0}, "4 probabilit"),
        ("value terms", {"x1": None, "x2": None}, "no amounts, which power utility needs"),
    ],
)
def test_what_the_fit_cannot_predict_is_an_error(case, changes, message):
    table, result = get_case(case)
    with pytest.raises(InputError, match=message):
        result.predict(table[:2].assign(**changes))


@pytest.mark.parametrize("role", ["subject", "available"])
def test_misspelt_column_is_an_error(role):
    table, result = get_case("paired")
    with pytest.raises(InputError, match="there is no column 'typo'"):
        result.predict(table[:2], columns={role: "typo"})


@pytest.mark.usefixtures("in_process")
def test_wide_fit_takes_a_long_table_with_its_features_and_outside_option():
    table = pd.DataFrame({"left": [1, 4, 2], "right": [3, 2, 6], "pick": ["a", "b", "neither"]})
    alternatives = {"a": {"features": {"price": "left"}}, "b": {"features": {"price": "right"}}}
    alternatives["neither"] = {"outside_option": True}
    mapping = {"choice": "pick", "alternatives": alternatives}
    result = build_prior_fit(table, wide=mapping, consequences=2, priors=MILD_ALPHA)
    menu = pd.DataFrame({"problem": 1, "alternative": [*alternatives], "price": [1, 3, None]})
    np.testing.assert_allclose(
        result.predict(menu)[ESTIMATES], result.predict(table[:1])[ESTIMATES], atol=TOLERANCE
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, r"^\S+: cannot read it"),
        ("prize,odds\nmuch,0.3\n", r"^\S+: row 2: prize is 'much'"),
        ("problem,x1,p1\n1,much,1\n", r"^\S+: row 2: x1 is 'much'"),
        ("a,b\n1,2\n", "^the table suits neither layout"),
    ],
)
def test_wide_fit_reports_the_error_of_the_table_s_layout(wide_fit, content, message, tmp_path):
    if content:
        (tmp_path / "menus.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        wide_fit.predict(tmp_path / "menus.csv")


def test_loss_is_an_error_if_the_fit_had_only_gains():
    table = build_menus("amounts", {"ann": "A"}).drop(columns=["ambiguity", "position"])
    result = build_prior_fit(table.assign(x1=0), exclude="lapse")
    with pytest.raises(InputError, match=r"row 1: -\d+ is a loss, but the fit had none"):
        result.predict(table)


def test_command_writes_predictions_and_replaces_nothing_else(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table, result = get_case("fixed")
    result.save("fit")
    table[:5].drop(columns=["chosen", "position"]).to_csv("menus.csv", index=False)
    command = ["predict", "fit", "menus.csv", "--out"]
    assert main([*command, "out.csv"]) == 0
    assert (
        "no position is favoured.\nThe choice probabilities of 2 menus" in capsys.readouterr().out
    )
    expected = FitResult.load("fit").predict("menus.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")[ESTIMATES], expected[ESTIMATES])
    assert main([*command, "out.csv"]) == main([*command, "menus.csv", "--overwrite"]) == 2
    assert main([*command, "out.csv", "--overwrite"]) == 0
    assert len(pd.read_csv("menus.csv")) == 5
