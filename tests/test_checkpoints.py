from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from seulab.inference.retries import Fit
from seulab.inference.summary import Summary
from seulab.io import checkpoints
from seulab.io.checkpoints import StoredArray, read_checkpoint, write_checkpoint
from seulab.studies.replicate_fits import ReplicateFits

STORED = Path(__file__).parent / "stored" / "0.8.0"
SCHEMA = (StoredArray("x", "values"), StoredArray("n", "count"))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "checkpoint.npz"
    write_checkpoint(path, SCHEMA, SimpleNamespace(values=np.arange(3.0), count=2))
    return path


def test_checkpoint_stores_schema_names_and_restores_attributes(path):
    with np.load(path) as archive:
        assert archive.files == ["x", "n"]
    restored = read_checkpoint(path, SCHEMA)
    np.testing.assert_equal(restored, {"values": [0, 1, 2], "count": 2})
    assert type(restored["count"]) is int


def test_read_checkpoint_fills_in_optional_arrays_only(path):
    restored = read_checkpoint(path, (*SCHEMA, StoredArray("label", "label", default="")))
    assert restored["label"].tolist() == [""] * 3
    assert read_checkpoint(path, (*SCHEMA, StoredArray("label", "label"))) is None


def test_read_checkpoint_returns_none_for_missing_or_truncated_file(path):
    content = path.read_bytes()
    for byte_count in (0, 10, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:byte_count])
        assert read_checkpoint(path, SCHEMA) is None
    path.unlink()
    assert read_checkpoint(path, SCHEMA) is None


def test_read_checkpoint_never_returns_corrupt_values(path):
    content, expected = path.read_bytes(), read_checkpoint(path, SCHEMA)
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1]) + content[index + 1 :])
        if (restored := read_checkpoint(path, SCHEMA)) is not None:
            np.testing.assert_equal(restored, expected)


def test_failed_write_preserves_previous_checkpoint(path):
    with pytest.raises(ValueError, match="allow_pickle"):
        write_checkpoint(path, SCHEMA, SimpleNamespace(values=np.zeros(3), count=None))
    assert read_checkpoint(path, SCHEMA)["count"] == 2
    assert list(path.parent.iterdir()) == [path]


def test_fit_schema_restores_fit_of_0_8_0():
    (path,) = (STORED / "fit").glob("*.npz")
    values = read_checkpoint(path, checkpoints.FIT_SCHEMA)
    assert values.keys() == set(Fit._fields)
    fit = Fit(**values | {"summary": Summary(*values["summary"])})
    assert (fit.status, fit.sampler, np.isnan(fit.pareto_k)) == ("ok", "", True)
    assert Summary._fields == ("mean", "sd", "q05", "q50", "q95", "rhat", "ess_bulk", "ess_tail")
    np.testing.assert_allclose(fit.summary.mean, fit.draws.mean(axis=(1, 2)), atol=1e-4)


def test_replicate_fits_of_0_8_0_load_without_sampler():
    (path,) = (STORED / "recovery" / "blocks").glob("*.npz")
    fits = ReplicateFits.load(path)
    assert fits.replicate.tolist() == list(range(1, 9))
    assert fits.sampler.tolist() == [""] * 8
    np.testing.assert_array_equal(fits.pareto_k, [np.nan] * 8)
