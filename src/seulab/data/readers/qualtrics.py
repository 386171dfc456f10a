"""Skip the rows of question texts and import ids that Qualtrics writes below its header."""

import numpy as np

from seulab.data.readers.raw_table import RawTable

#: The cells by which the row of question texts is recognised in an export with no import ids.
_LABEL_CELLS = {"Start Date", "End Date", "Response ID"}
_MAX_EXTRA_HEADER_COUNT = 2


def skip_qualtrics_headers(table: RawTable) -> RawTable:
    """Return `table` without any extra header rows."""
    header_count = 0
    for index, cells in enumerate(table.list_first_rows(_MAX_EXTRA_HEADER_COUNT)):
        has_ids = any(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in cells)
        if has_ids or (index == 0 and _LABEL_CELLS & set(cells)):
            header_count = index + 1
    return table.skip_rows(np.arange(len(table)) < header_count, "of Qualtrics' extra headers")
