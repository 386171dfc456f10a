"""`seulab.compare`, on fits that were made separately."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
from prior_fits import build_menus, get_case
from test_fit import simulate_sensitive_table

import seulab
from seulab import InputError
from seulab.model.builder import FitSettings, build_model
from seulab.model.table_reading import read_model_choices
from seulab.workflows.fit.choice_matching import find_difference
from seulab.workflows.fit.comparison import find_units

pytestmark = pytest.mark.xdist_group("fit")
STORED = Path(__file__).parent / "stored"


def read_table(table, **options):
    return read_model_choices(table, FitSettings.parse({"consequences": 3} | options))


@pytest.mark.filterwarnings("ignore::UserWarning:arviz_stats")
def test_fits_with_different_units_are_scored_by_menu(tmp_path):
    """Only the first model has dependent repeats, so ArviZ cannot compare the two files."""
    table, options = simulate_sensitive_table(), {"cores": 1, "progress": False}
    first = seulab.fit(table, **options)
    shuffled = table.sample(frac=1, random_state=0)
    second = seulab.fit(shuffled, exclude="repeat_correlation", out=tmp_path, **options)
    actual = seulab.compare(first, tmp_path, **options)
    assert actual.unit == "menu"
    assert "too little to tell them apart" in str(actual)

    by_menu = second.posterior.copy()
    groups = first.posterior["constant_data"]["subject_menu"]
    by_menu["log_likelihood"] = by_menu["log_likelihood"].to_dataset().groupby(groups).sum()
    trees = {"auto": first.posterior, "auto without repeat_correlation": by_menu}
    expected = az.compare(trees, round_to="none")
    scores = actual.comparison.set_index("model").loc[expected.index]
    # The smoothed tails differ in length, since only ArviZ allows for autocorrelation.
    np.testing.assert_allclose(scores["elpd"], expected["elpd"], atol=0.1)
    np.testing.assert_allclose(scores["difference_se"], expected["dse"], atol=0.05)
    named = seulab.compare({"plain": second, "urn": first}, **options).comparison.set_index("model")
    assert named["difference_from_fitted"]["plain"] == 0
    assert named["elpd"]["urn"] == pytest.approx(scores["elpd"]["auto"])


def test_invalid_arguments_are_errors():
    fit, other = (get_case(name)[1] for name in ("fixed", "paired"))
    for arguments, message in [
        ([fit], "at least 2 fits, got 1"),
        ([[fit, 3]], "expected a FitResult"),
        ([{"chance": fit, "b": fit}], "'chance' is used twice"),
        ([fit, other], "different data.*one has 10 choices and the other 40"),
        ([fit, STORED / "0.7.0" / "fit"], "did not store its data"),
    ]:
        with pytest.raises(InputError, match=message):
            seulab.compare(*arguments)


def test_data_are_the_same_whichever_columns_were_read():
    table = build_menus("features")
    for first, second in (("w1,w2", "w2"), ("w1", "w2")):
        data = read_table(table, features=first)
        assert not find_difference(data, read_table(table, features=second))
        changed = table.assign(chosen=[*table["chosen"][1::-1], *table["chosen"][2:]])
        assert find_difference(data, read_table(changed, features=second)) == (
            "their choices differ at subject 'ann', condition 'A', problem '0'"
        )
    changed = table.assign(w2=table["w2"] + (table.index == 2))
    assert "values of w2 differ" in find_difference(read_table(table), read_table(changed))
    table, other = (build_menus("lotteries", seed=seed) for seed in (0, 1))
    assert not find_difference(read_table(table), read_table(table, probabilities="p3,p2,p1"))
    other = other.assign(chosen=table["chosen"])
    assert "probabilities differ" in find_difference(read_table(table), read_table(other))


def test_units_join_the_repeats_of_every_model():
    table = pd.DataFrame({"problem": np.arange(8) // 2, "chosen": [1, 0] * 4})
    table = table.assign(w1=[0, 1, 0, 1, 0, 2, 0, 3], w2=[0, 1, 0, 2, 0, 2, 0, 3])
    settings = [FitSettings(consequences=2, features=name) for name in ("w1", "w2")]
    specs = [build_model(read_model_choices(table, s), s).posterior_spec for s in settings]
    assert find_units(specs).tolist() == [0, 0, 0, 1]


def test_choice_with_a_high_pareto_k_is_refitted():
    """One of 56 choices is the worse of two sure outcomes, so it alone bounds alpha above."""
    is_worse = np.arange(56) == 0
    gaps = np.where(is_worse, 1, np.linspace(0.2, 0.6, 56))
    p2 = (0.5 + np.outer(gaps, [-0.5, 0.5])).ravel()
    chosen = np.column_stack([is_worse, ~is_worse]).ravel()
    table = pd.DataFrame({"problem": np.arange(112) // 2, "chosen": chosen, "p1": 1 - p2, "p2": p2})
    # Its Pareto shape is near 1. With these draws, the limit of 0.7 is 3 standard errors lower.
    options = {"model": "m_1", "draws": 8000, "cores": 1, "progress": False}
    fits = {"free": seulab.fit(table, **options)}
    fits["low"] = seulab.fit(table, priors={"alpha": 0.01}, **options)
    result = seulab.compare(fits, cores=1, progress=False)
    assert "refitted without that choice: 1 choice under free" in str(result)
    assert not result.comparison["unreliable"].any()
