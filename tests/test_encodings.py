"""`read_raw_table` detects the encoding of a text file."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seulab import InputError
from seulab.data.readers.table_files import read_raw_table

WESTERN_LABELS = ["€5", "£5", "é", "Zoë", "naïve", "ñ", "ß", "½", "µ", "it’s", "œuf", "a+AGE-b"]
OTHER_LABELS = ["价格", "\N{MINUS SIGN}1", "Łukasz", "Иван", "🧪"]


def read_labels(directory, content):
    (path := directory / "choices.csv").write_bytes(content)
    return read_raw_table(path, "chosen").read_text("label").tolist()


@pytest.mark.parametrize("row_count", [1, 50])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_read_raw_table_decodes_short_files(encoding, row_count, tmp_path):
    for label in WESTERN_LABELS + OTHER_LABELS * (encoding != "cp1252"):
        text = "label,chosen\n" + f"{label},1\n" * row_count
        assert read_labels(tmp_path, text.encode(encoding)) == [label] * row_count


@settings(max_examples=200)
@given(st.text(st.characters(categories=["Lu", "Ll", "Sc", "Nd"]), min_size=1, max_size=4))
def test_read_raw_table_decodes_any_utf8_label(tmp_path_factory, label):
    content = f"chosen,label\n1,<{label}>".encode()
    expected = unicodedata.normalize("NFC", f"<{label}>")
    assert read_labels(tmp_path_factory.getbasetemp(), content) == [expected]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_read_raw_table_decodes_first_non_ascii_byte_after_megabytes(encoding, tmp_path):
    text = "label,chosen\n" + f"{'a' * 97},1\n" * 50_000 + "€5,0\n"
    assert read_labels(tmp_path, text.encode(encoding))[-1] == "€5"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"\xef\xbb\xbf", "the file is empty"),
        (bytes(100), "not text in a known encoding"),
        (np.random.default_rng(0).bytes(3000), "not text in a known encoding"),
    ],
    ids=["empty", "byte-order mark", "zeros", "random bytes"],
)
def test_read_raw_table_rejects_empty_or_binary_files(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path, content)
