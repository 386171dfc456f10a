"""The stored names of a recovery study equal its schemas, the manual, and earlier releases."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from seulab import ParameterRecovery, RecoveryResult
from seulab.inference.options import FAILED, OK
from seulab.inference.retries import Fit
from seulab.inference.summary import Summary
from seulab.io import schemas
from seulab.studies.replicate_fits import Estimates, ReplicateFits
from seulab.workflows.recover.output import write_recovery

STORED = Path(__file__).parent / "stored" / "0.8.0"
MANUAL = Path(__file__).parents[1] / "docs" / "formats.md"


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """Write a study whose first fit failed and whose second used importance resampling."""
    study = ParameterRecovery.from_file(STORED / "study.yaml").study
    size = study.parameter_index.size
    truth = np.linspace(0.1, 0.9, size)
    estimates = Estimates(np.full((len(Summary._fields), size), 0.5), truth, np.arange(size))
    fits = [
        (2, Fit(OK, 1, sampler="importance", pareto_k=0.25), estimates),
        (1, Fit(FAILED, 1, reason="crashed"), Estimates(truth=truth)),
    ]
    directory = tmp_path_factory.mktemp("recovery")
    ReplicateFits.from_fits(fits, [1, 2], size).save(checkpoint := directory / "block.npz")
    write_recovery(directory, study, [ReplicateFits.load(checkpoint)])
    return directory


def read_schema(path):
    if path.suffix == ".parquet":
        return parquet.read_schema(path)
    options = csv.ConvertOptions(column_types=pa.schema(schemas.RECOVERY_TABLES[path.name]))
    return csv.read_csv(path, convert_options=options).schema


@pytest.mark.parametrize("file_name", schemas.RECOVERY_TABLES)
def test_stored_columns_equal_schema_and_extend_0_8_0(file_name, output_directory):
    stored = read_schema(output_directory / file_name)
    assert stored == pa.schema(schemas.RECOVERY_TABLES[file_name])
    earlier = read_schema(STORED / "recovery" / file_name)
    assert list(stored)[: len(earlier)] == list(earlier)


def test_manual_lists_every_stored_column_in_order():
    section = MANUAL.read_text().partition("## Recovery results")[2].partition("\n## ")[0]
    rows = dict(re.findall(r"^\| `([\w.]+)` \|(.*)", section, re.MULTILINE))
    documented = {
        # Parentheses hold remarks, which may quote values.
        file_name: re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", rows[file_name]))
        for file_name in schemas.RECOVERY_TABLES
    }
    assert documented == {name: list(schema) for name, schema in schemas.RECOVERY_TABLES.items()}


def test_record_has_keys_and_settings_of_0_8_0(output_directory):
    record = json.loads((output_directory / "record.json").read_text())
    expected = json.loads((STORED / "recovery" / "record.json").read_text())
    assert record.keys() == expected.keys()
    assert list(record["files"]) == list(expected["files"])
    for key in expected.keys() - {"versions", "files", "n_fits", "n_failed"}:
        assert record[key] == expected[key], key


def test_fits_table_records_sampler_and_pareto_k(output_directory):
    fits = RecoveryResult.load(output_directory).fits
    assert fits.sampler.tolist() == ["", "importance"]
    np.testing.assert_array_equal(fits.pareto_k, [np.nan, 0.25])


def test_apply_schema_orders_columns_and_rejects_other_names():
    schema, column = {"a": "int64", "b": "int64"}, np.arange(2)
    assert list(schemas.apply_schema(schema, {"b": column, "a": column})) == ["a", "b"]
    with pytest.raises(ValueError, match="b, renamed"):
        schemas.apply_schema(schema, {"a": column, "renamed": column})
