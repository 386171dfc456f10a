"""Saved results load unchanged, and `posterior.nc` is an ordinary netCDF-4 file."""

import dataclasses
import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
lazy import resource

import arviz
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from capabilities import requires_posix

import seulab
from seulab import FitResult
from seulab.io import files, manifests, spreadsheets
from seulab.workflows.fit import schema
from seulab.workflows.fit.stored_model import load_data_model
from seulab.workflows.recover import sweep

STORED_FIT = Path(__file__).parent / "stored" / "0.7.0" / "fit"
LABELS = ["None", "null", "nan", "001", "1e3", "True", "Zoë 价格", "=1+1"]


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    lotteries = rng.dirichlet([1] * 3, len(LABELS))
    menus = [(c, rng.choice(len(LABELS), 2, replace=False)) for c in LABELS for _ in range(8)]
    rows = [
        (condition, problem, LABELS[member], position, *lotteries[member])
        for problem, (condition, menu) in enumerate(menus)
        for position, member in enumerate(menu)
    ]
    columns = ["condition", "problem", "alternative", "chosen", "p1", "p2", "p3"]
    return seulab.fit(pd.DataFrame(rows, columns=columns), cores=1)


def assert_results_equal(actual, expected):
    for field in dataclasses.fields(FitResult):
        if isinstance(table := getattr(expected, field.name), pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(actual, field.name), table, check_exact=True)
    xr.testing.assert_identical(actual.posterior, expected.posterior)
    assert str(actual) == str(expected)
    assert load_data_model(actual).data.problems == load_data_model(expected).data.problems


def test_load_restores_saved_fit(result, tmp_path):
    result.save(tmp_path / "first")
    loaded = FitResult.load(tmp_path / "first")
    assert_results_equal(loaded, result)
    assert "from a DataFrame of 128 rows." in str(loaded)
    assert set(loaded.cells["name"]) == set(loaded.alternatives["alternative"]) == set(LABELS)
    assert set(loaded.posterior["posterior"]["cell"].values) == set(LABELS)
    loaded.save(tmp_path / "second")
    assert_results_equal(FitResult.load(tmp_path / "second"), result)


@pytest.mark.parametrize("name", schema.TABLES)
def test_saved_table_matches_its_schema_and_earlier_releases(result, name):
    table_schema = schema.TABLES[name]
    tables = [getattr(result, name)]
    assert (STORED_FIT / table_schema.file_name).exists() != table_schema.is_optional
    if not table_schema.is_optional:
        tables.append(pd.read_csv(STORED_FIT / table_schema.file_name))
    for table in tables:
        assert list(table_schema.select_columns(table)) == list(table)
    # Neither fit has both subjects and conditions, or amounts; only the old one has a comparison.
    absent = set(table_schema.columns).difference(*map(list, tables))
    expected = {
        "cells": {"subject"},
        "utilities": {"amount"},
        "comparison": {"difference_from_fitted", "difference_from_fitted_se", "error_bound"},
    }
    assert absent == expected.get(name, set())


def test_load_restores_labels_from_record_without_dtypes(result, tmp_path):
    result.save(tmp_path)
    record = files.read_json(tmp_path / manifests.RECORD_FILE_NAME)
    del record["column_dtypes"]
    files.write_json(tmp_path / manifests.RECORD_FILE_NAME, record)
    assert FitResult.load(tmp_path).cells["name"].tolist() == result.cells["name"].tolist()


@pytest.mark.parametrize(
    "labels",
    [LABELS, ["NA", "N/A"], ["001", "1e3"], ["True", "False"], ["", " a"], ["'=a", 'a,"\r\nb']],
)
def test_read_csv_restores_written_table(labels, tmp_path):
    values = np.random.default_rng(0).lognormal(0, 20, len(labels))
    table = pd.DataFrame({"=label": labels, "value": values, "missing": np.nan, "flag": True})
    spreadsheets.write_csv(path := tmp_path / "table.csv", table)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") != "".join(labels).isascii()
    loaded = spreadsheets.read_csv(path, spreadsheets.get_dtypes(table))
    pd.testing.assert_frame_equal(loaded, table, check_exact=True)


def test_sweep_keeps_condition_names(tmp_path):
    names = ["None", "NA", "001", "1e3"]
    for name in names:
        files.write_text(tmp_path / name / "summary.csv", '"parameter","bias"\n"alpha",0.10\n')
    sweep._concatenate_tables(tmp_path, names, "summary.csv")
    lines = (tmp_path / "summary.csv").read_text().splitlines()
    assert lines == ["condition,parameter,bias", *(f"{name},alpha,0.10" for name in names)]


@pytest.mark.parametrize(
    "directory", ["out", pytest.param("résultats 价格/a", marks=requires_posix), "~"]
)
def test_posterior_accepts_a_new_group_and_opens_in_arviz(result, directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    result.save(directory)
    assert_results_equal(FitResult.load(directory), result)
    path = tmp_path / directory / "posterior.nc"
    xr.Dataset({"x": ("i", [1, 2])}).to_netcdf(path, mode="a", group="extra")
    with arviz.from_netcdf(path) as tree:
        assert tree["extra"]["x"].values.tolist() == [1, 2]
        summary = arviz.summary(tree, var_names=["alpha"], round_to="none")
    assert list(summary.index) == [f"alpha[{name}]" for name in result.cells["name"]]
    expected = result.posterior["posterior"]["alpha"].mean(["chain", "draw"])
    np.testing.assert_allclose(summary["mean"], expected, rtol=1e-4)


def test_fit_is_stored_where_netcdf_cannot_open_the_path(tmp_path, monkeypatch):
    expected = FitResult.load(STORED_FIT)
    monkeypatch.setattr("seulab.io.netcdf._REQUIRES_ASCII_PATH", True)
    expected.save(tmp_path / "Zoë")
    assert FitResult.load(tmp_path / "Zoë").posterior.equals(expected.posterior)


def test_save_and_load_are_thread_safe(result, tmp_path):
    directories = [tmp_path / name for name in "aab"]
    with ThreadPoolExecutor(len(directories)) as executor:
        list(executor.map(result.save, directories))
        for loaded in executor.map(FitResult.load, directories):
            assert_results_equal(loaded, result)


def test_garbage_collector_is_paused_during_hdf5_calls(result, tmp_path, monkeypatch):
    """It would close an unreachable dataset from the report's thread, and crash the process."""
    collector_states = []

    def record_state(function):
        def call_function(*arguments, **keywords):
            collector_states.append(gc.isenabled())
            return function(*arguments, **keywords)

        return call_function

    monkeypatch.setattr(xr.DataTree, "to_netcdf", record_state(xr.DataTree.to_netcdf))
    monkeypatch.setattr(xr, "open_datatree", record_state(xr.open_datatree))
    result.save(tmp_path)
    FitResult.load(tmp_path)
    assert collector_states == [False, False]
    assert gc.isenabled()


@requires_posix
def test_failed_write_leaves_the_earlier_fit_complete(result, tmp_path):
    result.save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size_limit = len(before[tmp_path / "posterior.nc"]) // 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write posterior\.nc .* full") as raised:
            result.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    datasets = [item for item in gc.get_objects() if type(item) is netCDF4.Dataset]
    assert not any(dataset.isopen() for dataset in datasets), raised.value
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    result.save(tmp_path)
    assert_results_equal(FitResult.load(tmp_path), result)
