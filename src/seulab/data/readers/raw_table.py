"""`RawTable`: a table's cells, parsed as numbers, flags or labels, with errors that name the row.

Each distinct value of a column is parsed once.
"""

import copy
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.data.problems import MAX_SLOTS
from seulab.data.readers.currency import split_currencies
from seulab.data.readers.filter_syntax import parse_number
from seulab.data.readers.row_sources import SINGLE_SOURCE, RowSources
from seulab.errors import InputError, format_suggestion

#: A cell from Stata or SPSS that has a value label holds its code, this character, and the label.
LABEL_SEPARATOR = "\x1f"
#: The limit on rows x columns, for the formats in which a small file can hold a large table.
_MAX_CELL_COUNT = 250_000_000
#: Among labels, "none" is a level. Elsewhere it marks a missing value too.
_MISSING_LABELS = ("", "na", "n/a", "nan", "null", "#n/a", "<na>", ".", "-")
_MISSING_MARKERS = (*_MISSING_LABELS, "none")
#: YAML parses several spellings as one boolean, so a value with any of them matches them all.
_BOOLEAN_SPELLINGS = (("true", "yes", "1"), ("false", "no", "0"))
#: Spreadsheet errors, as they appear in a table that was exported as text.
_ERROR_CODES = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
_FLAGS = {"1": 1, "true": 1, "yes": 1, "t": 1, "y": 1, "0": 0, "false": 0, "no": 0, "f": 0, "n": 0}
_GROUPED_PATTERN = r"[-+]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"
_AMBIGUOUS_MARK = "is '{}', whose {mark_name} may mark decimals or thousands"
_NUMERIC_KINDS = "biuf"
#: Text that starts like a number, as "$5" and "10 min" do, is not taken for a category's name.
_NUMBER_LIKE_PATTERN = r"(?i)^[-+−–~<>=≤≥(\[$€£¥., ]*(?:[0-9]|(?:true|false|inf)$)"


def normalize_text(text: str) -> str:
    """Convert `text` to Unicode form NFC, and its no-break spaces to spaces."""
    return re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", text))


def normalize_column_name(name: object) -> str:
    """Return the key by which column names match: case-folded, without spaces or underscores."""
    return re.sub(r"[\s_\ufeff]+", "", normalize_text(str(name))).casefold()


def validate_row_count(row_count: int, unit: str = "rows") -> None:
    """Raise if `row_count` exceeds `MAX_SLOTS`."""
    if row_count > MAX_SLOTS:
        raise InputError(f"{row_count:,} {unit} is more than the limit of {MAX_SLOTS:,}")


def validate_table_size(row_count: int, column_count: int) -> None:
    """Raise if a table has too many rows or cells."""
    validate_row_count(row_count)
    if row_count * column_count > _MAX_CELL_COUNT:
        raise InputError(
            f"{row_count:,} rows x {column_count:,} columns is more than the limit of "
            f"{_MAX_CELL_COUNT:,} cells"
        )


class MissingTableError(InputError):
    """A file has no header with the required column, or no rows below it."""


class RawTable:
    """A table of unparsed cells, indexed by the row numbers of its source."""

    def __init__(
        self,
        cells: pd.DataFrame,
        *,
        decimal_mark: str | None = ".",
        column_errors: dict[int, pd.Series] | None = None,
        sources: RowSources = SINGLE_SOURCE,
    ) -> None:
        """`column_errors` has, by column index, the messages of its error cells by row number.

        Reading such a column raises the first message, unless `skip_rows` has removed those rows.

        `decimal_mark` is the one to assume where no cell determines it.
        """
        validate_row_count(len(cells))
        self._column_errors, self._decimal_mark = column_errors or {}, decimal_mark
        self.sources = sources
        #: The number of rows that `skip_rows` has removed, by reason.
        self.skipped_counts: Counter[str] = Counter()
        #: K, if the file states it.
        self.consequence_count: int | None = None
        self._amount_unit = ""
        self.column_names = [str(name).strip() for name in cells.columns]
        columns = [_strip_cells(column) for _, column in cells.items()]
        is_blank, is_header = np.ones((2, len(cells)), bool)  # Concatenated files repeat headers.
        for name, column in zip(self.column_names, columns, strict=True):
            if column.dtype.kind in _NUMERIC_KINDS:
                is_blank &= column.isna()
                is_header[:] = False
            else:
                text = pa.array(column)
                is_blank &= np.asarray(pc.equal(text, ""))
                is_header &= np.asarray(pc.equal(text, name))
        self._cells = pd.DataFrame(dict(enumerate(columns)), index=cells.index, copy=False)
        if (is_dropped := is_blank | is_header).any():
            self._cells = self._cells[~is_dropped]
        if self._cells.empty:
            raise MissingTableError("the table has no rows")

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """Wrap a data frame. Its rows count from 1, and its named index levels become columns."""
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
        return cls(frame.set_axis(range(1, len(frame) + 1)))

    @classmethod
    def from_cells(cls, cells: pd.DataFrame, *, decimal_mark: str) -> Self:
        """Wrap `cells`, whose first row is the header and whose index has the row numbers."""
        body = cells.iloc[1:].set_axis(cells.iloc[0].fillna(""), axis=1)
        return cls(body, decimal_mark=decimal_mark)

    @classmethod
    def concatenate(cls, tables: dict[Path, RawTable], constants: list[dict[str, str]]) -> Self:
        """Stack `tables`, each with further columns of its `constants`, which replace its own.

        Columns match by name, and are blank in the rows of a table that lacks them.
        """
        names: dict[str, str] = {}
        errors: dict[str, list[pd.Series]] = defaultdict(list)
        frames, offsets = [], [0]
        for path, table in tables.items():
            keys = table._list_column_keys()
            names = names | dict(zip(keys, table.column_names, strict=True)) | names
            for i, texts in table._column_errors.items():
                errors[keys[i]].append((f"{path}: " + texts).set_axis(texts.index + offsets[-1]))
            frames.append(
                table._cells.set_axis(keys, axis=1).set_axis(table.row_numbers + offsets[-1])
            )
            offsets.append(offsets[-1] + int(table.row_numbers[-1]))
        cells = pd.concat(frames)
        for name in constants[0]:
            values = np.array([row[name] for row in constants], object)
            cells[key := normalize_column_name(name)] = values.repeat(list(map(len, frames)))
            names[key] = name
            errors.pop(key, None)
        marks = {table._decimal_mark for table in tables.values()}
        combined = cls(
            cells.rename(columns=names),
            decimal_mark=marks.pop() if len(marks) == 1 else None,
            column_errors={
                i: pd.concat(errors[key]) for i, key in enumerate(cells) if key in errors
            },
            sources=RowSources(tuple(tables), tuple(offsets[:-1])),
        )
        combined.skipped_counts = sum((t.skipped_counts for t in tables.values()), Counter())
        return combined

    def skip_rows(self, mask: BoolArray, reason: str) -> Self:
        """Return the table without the rows in `mask`, which are counted under `reason`."""
        if not mask.any():
            return self
        if mask.all():
            raise MissingTableError(f"the table has only rows {reason}")
        table = copy.copy(self)
        table._cells = self._cells[~mask]
        if self._column_errors:
            skipped = self._cells.index.difference(table._cells.index)
            errors = {i: e[~e.index.isin(skipped)] for i, e in self._column_errors.items()}
            table._column_errors = {i: e for i, e in errors.items() if len(e)}
        table.skipped_counts = self.skipped_counts + Counter({reason: int(mask.sum())})
        return table

    def ignore_error_cells(self) -> Self:
        """Return a view of the table in which error cells are read as blank."""
        table = copy.copy(self)
        table._column_errors = {}
        return table

    def stack_columns(
        self, blocks: list[dict[str, str]], constants: Mapping[str, list[str]]
    ) -> Self:
        """Repeat the rows for each of `blocks`, which maps new columns' names to their sources.

        A source is a column, or else a constant. `constants` are columns with a value per block.
        """
        names = [*blocks[0], *constants]
        removed = {*map(normalize_column_name, (*names, *(s for b in blocks for s in b.values())))}
        indices = [
            index
            for index, name in enumerate(self.column_names)
            if normalize_column_name(name) not in removed
        ]
        validate_table_size(len(self) * len(blocks), len(indices) + len(names))
        frames = [
            self._cells[indices].assign(
                **{name: self._get_column(s) if s in self else s for name, s in block.items()},
                **{name: values[index] for name, values in constants.items()},
            )
            for index, block in enumerate(blocks)
        ]
        errors = self._column_errors
        table = type(self)(
            pd.concat(frames).set_axis([*(self.column_names[i] for i in indices), *names], axis=1),
            decimal_mark=self._decimal_mark,
            column_errors={new: errors[old] for new, old in enumerate(indices) if old in errors},
            sources=self.sources,
        )
        table.skipped_counts = self.skipped_counts
        return table

    def list_first_rows(self, count: int) -> list[list[str]]:
        """Return the cells of up to `count` rows, as text."""
        return [list(map(str, row)) for row in self._cells.iloc[:count].to_numpy(object)]

    @property
    def readable_names(self) -> list[str]:
        """The columns that have a unique name and no error cell."""
        counts = Counter(self.column_names)
        return [
            name
            for index, name in enumerate(self.column_names)
            if counts[name] == 1 and index not in self._column_errors
        ]

    @property
    def row_numbers(self) -> IntArray:
        """The row number in the source of each row."""
        return np.asarray(self._cells.index)

    def __len__(self) -> int:
        return len(self._cells)

    def __contains__(self, name: str) -> bool:
        return normalize_column_name(name) in map(normalize_column_name, self.column_names)

    def read_text(self, name: str) -> pd.Series:
        """Read a column as text, in which 3.0 is "3" and a missing value is ""."""
        codes, text = self._factorize_text(name)
        return text.take(codes).set_axis(self._cells.index)

    def match_value(self, name: str, value: str) -> BoolArray:
        """Return a mask of the rows whose text, code or value label is `value`, in any case.

        A label takes precedence over a code, and "yes" does not match a code 1 that is labelled
        "No". A list of one key, as PsychoPy writes ['f'], matches that key.
        """
        value = normalize_text(value).casefold()
        spellings = next((group for group in _BOOLEAN_SPELLINGS if value in group), (value,))
        codes, cells = self._factorize_cells(name)
        cells = cells.str.casefold()
        values, labels = _split_labels(cells)
        is_labelled = values != labels
        keys = cells.str.replace(r"""^\[['"](.*)['"]\]$""", r"\1", regex=True)
        is_match = labels.isin(spellings) | keys.isin(spellings)
        if value.isdigit():
            has_label = (is_labelled & (labels == value)).any()
            is_match = is_match.mask(is_labelled, (labels if has_label else values) == value)
        elif not (is_labelled & is_match).any():
            is_match |= values.isin(spellings) & ~labels.isin(chain(*_BOOLEAN_SPELLINGS))
        return np.asarray(is_match, bool)[codes]

    def find_missing(self, name: str) -> BoolArray:
        """Return a mask of the rows that are blank or hold a missing-value marker."""
        codes, cells = self._factorize_cells(name)
        return _find_markers(cells)[codes]

    def is_text(self, name: str, is_used: BoolArray) -> bool:
        """Return whether each cell in `is_used` is missing, has a value label, or is a word."""
        codes, cells = self._factorize_cells(name)
        is_number = cells.str.contains(_NUMBER_LIKE_PATTERN) | cells.isin(_ERROR_CODES)
        is_number &= ~cells.str.contains(LABEL_SEPARATOR, regex=False)
        return not np.asarray(is_number)[codes[is_used]].any()

    def read_labels(self, name: str) -> pd.Categorical:
        """Read a column as categories, with blanks and missing-value markers as NaN."""
        codes, text = self._factorize_text(name)
        label_codes, labels = pd.factorize(text.mask(text.str.lower().isin(_MISSING_LABELS)))
        return pd.Categorical.from_codes(label_codes[codes], labels)

    def read_ids(self, name: str) -> pd.Categorical:
        """Read a column as categories, and raise if any row lacks a valid id."""
        codes, text = self._factorize_text(name)
        missing = "is '{}', which marks a missing value; fill it in, or rename it"
        for invalid_ids, cause in (
            (("",), "is empty"),
            (("NA", "NaN", "#N/A"), missing),
            (_ERROR_CODES, "is '{}', a spreadsheet error"),
        ):
            self.reject_rows(np.asarray(text.isin(invalid_ids))[codes], name, cause.format)
        for code in np.flatnonzero(text.str.casefold().duplicated())[:1]:
            raise InputError(
                f"{self.format_row(np.argmax(codes == code))}: {name} '{text[code]}' differs "
                "from an earlier one only in letter case; spell them alike if they are the same, "
                "or rename one"
            )
        return pd.Categorical.from_codes(codes, text)

    def read_flags(self, name: str) -> FloatArray:
        """Read 0/1, TRUE/FALSE or yes/no as 0 and 1, and missing values as NaN."""
        codes, cells = self._factorize_cells(name)
        text, labels = _split_labels(cells.str.casefold())
        keys = labels.where(labels.isin(_FLAGS), text).str.replace(
            r"^([01]),0+$", r"\1", regex=True
        )
        values = keys.map(_FLAGS).to_numpy(float, na_value=np.nan)
        is_invalid = np.isnan(values) & ~_find_markers(text)
        self.reject_rows(is_invalid[codes], name, "is '{}', not 0/1, TRUE/FALSE or yes/no".format)
        return values[codes]

    def read_numbers(
        self, name: str, is_used: BoolArray | bool = True, advice: str = ""
    ) -> FloatArray:
        """Read a column of finite numbers, with NaN if missing, or invalid where not `is_used`."""
        values, is_invalid = self.parse_numbers(name)

        def format_cause(cell: str) -> str:
            if math.isinf(parse_number(cell)):
                return f"is '{cell}', which is not a finite number"
            return f"is '{cell}', which is not a number" + advice * (cell not in _ERROR_CODES)

        self.reject_rows(is_invalid & is_used, name, format_cause)
        return values

    def read_amounts(self, name: str) -> FloatArray:
        """Read a column of numbers that may have a currency, which must be the same table-wide."""
        values, is_invalid = self.parse_numbers(name, is_amount=True)
        self.reject_rows(is_invalid, name, "is '{}', not an amount such as 5, -2.50 or $5".format)
        return values

    def read_variable(self, name: str) -> FloatArray | pd.Categorical:
        """Read a column as numbers if every cell is a number or missing, and else as labels."""
        values, is_invalid = self.parse_numbers(name)
        is_number = ~np.isnan(values)
        is_labelled = is_number.any() and self._has_value_labels(name, is_number)
        return self.read_labels(name) if is_labelled or is_invalid.any() else values

    def parse_numbers(self, name: str, *, is_amount: bool = False) -> tuple[FloatArray, BoolArray]:
        """Return a column's finite numbers, NaN elsewhere, and a mask of its invalid cells."""
        column = self._get_column(name)
        if column.dtype.kind in _NUMERIC_KINDS:
            values, is_missing = column.to_numpy(float, na_value=np.nan), column.isna().to_numpy()
        else:
            codes, distinct = _factorize_column(column)
            text = _split_labels(distinct)[0].str.replace("\N{MINUS SIGN}", "-").str.lower()
            text = text.str.replace("[\xa0\u202f]", " ", regex=True)
            if is_amount:
                text, units = split_currencies(text)
                self._validate_units(units, codes, name)
            else:
                text = text.replace({"true": "1", "false": "0"})
            # Spaces may group thousands, follow a sign, or precede a percent sign.
            has_valid_spaces = text.str.fullmatch(r"[-+]? *(\d{1,3}( \d{3})+)?[^ ]* *%?")
            text = text.mask(has_valid_spaces, text.str.replace(" ", ""))
            divisor = np.where(text.str.endswith("%"), 100, 1)
            text = text.str.removesuffix("%")
            text = text.where(text.str.fullmatch(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?"), "nan")
            text = self._normalize_decimal_marks(text, codes, name, is_amount)
            is_number = text.str.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
            values = (text.where(is_number, "nan").to_numpy(object).astype(float) / divisor)[codes]
            is_missing = _find_markers(distinct)[codes]
        is_finite = np.isfinite(values)
        return np.where(is_finite, values, np.nan), ~is_finite & ~is_missing

    def reject_rows(self, mask: ArrayLike, name: str, format_cause: Callable[[str], str]) -> None:
        """Raise for the first row in `mask`. `format_cause` receives its cell in column `name`."""
        for index in np.flatnonzero(mask)[:1]:
            cell = self.read_text(name).iloc[index][:40]
            raise InputError(f"{self.format_row(index)}: {name} {format_cause(cell)}")

    def format_row(self, index: int | np.integer) -> str:
        """Return the location with which an error about the row at `index` starts."""
        return self.sources.format_row(self.row_numbers[index])

    def _list_column_keys(self) -> list[str]:
        """Return a distinct key per column, which is its normalised name if that is unique."""
        keys = list(map(normalize_column_name, self.column_names))
        counts = Counter(keys)
        return [
            key if counts[key] == 1 else f"{name} {self.column_names[:index].count(name)}"
            for index, (key, name) in enumerate(zip(keys, self.column_names, strict=True))
        ]

    def _has_value_labels(self, name: str, mask: BoolArray) -> bool:
        column = self._get_column(name)
        if column.dtype.kind in _NUMERIC_KINDS:
            return False
        return bool(column[mask].str.contains(LABEL_SEPARATOR, regex=False).all())

    def _factorize_text(self, name: str) -> tuple[IntArray, pd.Series]:
        """Return what `_factorize_cells` does, with any value label in place of its code."""
        codes, cells = self._factorize_cells(name)
        merged_codes, text = _factorize_column(_split_labels(cells)[1])
        return merged_codes[codes], text

    def _factorize_cells(self, name: str) -> tuple[IntArray, pd.Series]:
        """Return each row's code, and normalised texts in order of appearance."""
        codes, values = _factorize_column(self._get_column(name))
        if values.dtype.kind == "b":
            values = values.astype("Int8")
        text = values.astype("string").fillna("").str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
        is_non_ascii = text.str.contains(r"[^\x00-\x7f]")
        text[is_non_ascii] = text[is_non_ascii].map(normalize_text)
        return codes, text

    def _validate_units(self, units: pd.Series, codes: IntArray, name: str) -> None:
        """Raise if the `units` of a column's distinct amounts differ from any read so far."""
        self._amount_unit = self._amount_unit or next(filter(None, units), "")
        is_other = np.asarray(~units.isin(("", self._amount_unit)))
        cause = f"is '{{}}', but other amounts are in {self._amount_unit}; convert them to one unit"
        self.reject_rows(is_other[codes], name, cause.format)

    def _normalize_decimal_marks(
        self, text: pd.Series, codes: IntArray, name: str, is_amount: bool
    ) -> pd.Series:
        """Remove thousands separators from a column's distinct `text`, and use decimal points."""
        has_mark = {mark: np.asarray(text.str.contains(mark, regex=False), bool) for mark in ",."}
        for mark, other in (",.", ".,"):
            if not has_mark[mark].any():
                continue
            grouped = _GROUPED_PATTERN.format(mark=re.escape(mark))
            if (
                not text[has_mark[mark]]
                .str.fullmatch(rf"{grouped}(?:{re.escape(other)}\d*)?")
                .all()
            ):
                continue
            has_both = has_mark[mark] & has_mark[other]
            if has_both.any() or text.str.count(re.escape(mark)).max() > 1:
                return text.str.replace(mark, "").str.replace(other, ".")
            # A number such as 1,500 is ambiguous, unless the rest of the table determines the mark.
            is_decimal = mark == self._decimal_mark or self._has_decimal_mark(mark)
            has_other, has_currency = self._has_decimal_mark(other), is_amount and self._amount_unit
            if is_amount and not is_decimal and (has_other or has_currency):
                return text.str.replace(mark, "").str.replace(other, ".")
            if not is_decimal or has_other or has_currency:
                mark_name = "comma" if mark == "," else "point"
                format_cause = partial(_AMBIGUOUS_MARK.format, mark_name=mark_name)
                self.reject_rows(has_mark[mark][codes], name, format_cause)
        if has_mark[","].any():
            cause = "is '{}', but other rows have decimal commas"
            self.reject_rows(has_mark["."][codes], name, cause.format)
        return text.str.replace(",", ".")

    def _has_decimal_mark(self, mark: str) -> bool:
        """Return whether any cell is a number in which `mark` can only be the decimal mark."""
        number = rf"[-+]?\d*{re.escape(mark)}\d+"
        grouped = _GROUPED_PATTERN.format(mark=re.escape(mark))
        return any(
            (column.str.fullmatch(number) & ~column.str.fullmatch(grouped)).any()
            for _, column in self._cells.items()
            if column.dtype.kind not in _NUMERIC_KINDS
        )

    def _get_column(self, name: str) -> pd.Series:
        names, key = self.column_names, normalize_column_name(name)
        indices = [i for i, candidate in enumerate(names) if candidate == name] or [
            i for i, candidate in enumerate(names) if normalize_column_name(candidate) == key
        ]
        if not indices:
            raise InputError(
                f"there is no column '{name}'; {format_suggestion(name, filter(None, names))}"
            )
        if len(indices) > 1:
            raise InputError(f"{len(indices)} columns are named '{name}'")
        if indices[0] in self._column_errors:
            raise InputError(self._column_errors[indices[0]].iloc[0])
        return self._cells[indices[0]]


def _factorize_column(column: pd.Series) -> tuple[IntArray, pd.Series]:
    codes, distinct = pd.factorize(column.array, use_na_sentinel=False)
    return codes, pd.Series(distinct)


def _split_labels(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the codes and the value labels of `cells`. A cell with no label is both."""
    if not cells.str.contains(LABEL_SEPARATOR, regex=False).any():
        return cells, cells
    return (
        cells.str.replace(f"(?s){LABEL_SEPARATOR}.*", "", regex=True),
        cells.str.replace(f"^.*?{LABEL_SEPARATOR}", "", regex=True),
    )


def _find_markers(text: pd.Series) -> BoolArray:
    return np.asarray(text.str.lower().isin(_MISSING_MARKERS))


def _strip_cells(column: pd.Series) -> pd.api.extensions.ExtensionArray:
    """Convert a non-numeric column to text without surrounding whitespace.

    Arrow is called directly, since pandas' overhead per call dominates for many small files.
    """
    if column.dtype.kind in _NUMERIC_KINDS:
        return column.array
    if column.dtype == object:
        column = column.map(lambda cell: repr(cell) if isinstance(cell, bytes) else cell)
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype("string[pyarrow]")
    text = pc.fill_null(pa.array(column.array, pa.large_string()), "")
    return pd.arrays.ArrowStringArray(pc.utf8_trim(text, " \t\r\n\0\xa0\u200b"))
