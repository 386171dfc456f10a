"""Prior sensitivity on draws from the prior, where each shift is known."""

import numpy as np
import pandas as pd
import pytest

from seulab.data.readers.dispatch import read_choices
from seulab.diagnostics import prior_sensitivity
from seulab.model.builder import FitSettings, build_model
from seulab.model.priors import Truth
from seulab.model.simulation import draw_truths

DRAW_COUNT = 1000


def draw_from_prior(**options):
    """Return the default model on 2 subjects x 3 conditions, and its rows x draws."""
    rows = np.arange(24)
    table = pd.DataFrame({"subject": rows // 12, "condition": rows // 4 % 3, "problem": rows // 2})
    table = table.assign(w1=rows % 2, chosen=rows % 2)
    settings = FitSettings.parse({"consequences": 4} | options)
    posterior_spec = build_model(
        read_choices(table, settings.get_reader_options()), settings
    ).posterior_spec
    values = draw_truths(posterior_spec, Truth(), 0, range(DRAW_COUNT))
    values["log_lik"] = np.zeros(DRAW_COUNT)
    return posterior_spec, posterior_spec.parameter_index.stack(values)


def tabulate_shifts(posterior_spec, rows):
    table = prior_sensitivity.compute_prior_sensitivity(
        posterior_spec, rows[:, None], {}, np.ones((1, DRAW_COUNT)), np.arange(DRAW_COUNT)
    )
    return table.set_index(["change", "quantity"])


def test_whitened_coefficients_have_chi_squared_norms():
    posterior_spec, rows = draw_from_prior()
    values = posterior_spec.parameter_index.unstack(rows)
    scores = {c: s for c, s, _ in prior_sensitivity._compute_scores(posterior_spec, values)}
    for label, count in {"γ": 2, "γ(δ)": 4, "γ(β contrast)": 12}.items():
        squares = scores[f"{label} prior twice as wide"] / np.log(2)
        assert squares.mean() == pytest.approx(count, abs=4 * np.sqrt(2 * count / DRAW_COUNT))
        variance_se = np.sqrt((8 * count**2 + 48 * count) / DRAW_COUNT)
        assert squares.var() == pytest.approx(2 * count, abs=4 * variance_se)


def test_choice_term_is_not_notable_under_its_own_prior_even_if_it_rounds_to_1():
    posterior_spec, rows = draw_from_prior()
    (row,) = posterior_spec.parameter_index.select(["repeat_correlation"])
    rows[row, :2] = 0, 1
    shifts = tabulate_shifts(posterior_spec, rows)
    assert np.isfinite(shifts["shift"]).all()
    assert shifts["notable"]["γ₀ prior one SD higher", "γ₀"]
    own_shift = shifts.loc["ρ prior one SD higher", "ρ"]
    assert own_shift["shift"] > 0.7
    assert not own_shift["notable"]


def test_fixed_parameters_have_no_rows():
    priors = {"alpha": 3, "lapse": 0.1, "delta": "0.2,0.3,0.5"}
    shifts = tabulate_shifts(*draw_from_prior(priors=priors)).reset_index()
    assert set(shifts["quantity"]) == {"ρ", "log α·sd(η)"}
    assert not shifts["change"].str.contains("[αεδ]").any()
