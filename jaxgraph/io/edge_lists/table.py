"""A delimited text table, parsed by pandas, with errors that name the line."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jaxgraph.io.edge_lists import layout
from jaxgraph.io.edge_lists.columns import has_endpoint_names
from jaxgraph.io.edge_lists.errors import raise_input_error, raise_line_error
from jaxgraph.io.edge_lists.text import INVISIBLE, SPACES, strip_padding

if TYPE_CHECKING:
    import pandas as pd

_SAMPLE_ROW_COUNT = 200  # rows from which the layout is inferred
_COMMENT = re.compile(r'"?[#%]([\s#%]|$)')  # "#jax" is a label


class Table:
    """The rows below any comments, titles and header.

    Attributes:
        delimiter: One character, with " " for any run of spaces and tabs.
        has_header: Whether a row names the columns.
        column_names: The name of each column, or "" if there is no header.
        first_rows: Up to 200 rows of data.
    """

    def __init__(
        self, name: str, data: bytes, header: bool | None = None, delimiter: str | None = None
    ) -> None:
        self.name, self._data, self._skipped_line_count = name, data, 0
        self.delimiter = delimiter or layout.infer_delimiter(
            lambda x: [*self._read_sample(x).values()]
        )
        self._normalize_text(header)
        sample = self._read_sample(self.delimiter)
        hint = "pass a file with one edge on each line"
        if not sample:
            raise_input_error(name, f"has no rows of data: {hint}")
        rows = [*sample.values()]
        field_count = layout.infer_field_count(rows, self.delimiter)
        start, self.has_header = layout.find_first_row(rows, field_count, header)
        self.first_rows = rows[start + self.has_header :]
        if not self.first_rows:
            raise_input_error(name, f"has a header and no rows of data: {hint}")
        self._skipped_line_count = [*sample][start] - 1 + self.has_header
        if self.has_header:
            self.column_names = layout.trim_fields(rows[start])
        else:
            self.column_names = [""] * layout.infer_column_count(self.first_rows, field_count)
        if self._skipped_line_count and header is None and not self.has_header:
            # SNAP names its columns in the last comment.
            *_, comment = islice(io.BytesIO(self._data), self._skipped_line_count)
            names = re.split(r"[\s,;|]+", comment.decode().strip("#% \t\n"))
            if len(names) == len(self.column_names) and has_endpoint_names(names):
                self.column_names = names
        self._data = _clear_ignored_lines(self._data, self.delimiter)

    def read_columns(self, dtypes: dict[int, Any]) -> pd.DataFrame:
        """Parse the table, with "" for a missing field and `dtypes` by index (None infers one).

        Other columns are truncated to one byte. Two columns without a header may be followed by
        a third on some rows, which is then returned as text.
        """
        column_count = len(self.column_names)
        max_count = column_count + (column_count == 2 and not self.has_header)
        dtypes = dict.fromkeys(range(column_count, max_count), object) | dtypes
        field_count = max(column_count, *map(len, self.first_rows))
        frame = self._parse_csv(field_count, dtypes)
        if frame is None and field_count < max_count:
            frame = self._parse_csv(field_count := max_count, dtypes)
        if frame is None or (frame.iloc[:, max_count:].to_numpy() != b"").any():
            self._raise_parse_error(max_count, field_count)
        return frame

    def validate_spacing(self) -> None:
        """Reject a short row with an extra space, if single spaces delimit the complete rows."""
        column_count = len(self.column_names)
        if self.delimiter != " " or column_count < 3:
            return
        for line in islice(self._open_stream(), _SAMPLE_ROW_COUNT):
            if len(line.split()) >= column_count and b"  " in b" " + line.rstrip():
                return
        pattern = re.compile(rb'\n(?: [^\s"]+|[^\s"]+ )(?: \S+){%d}(?=\n)' % (column_count - 2))
        if match := pattern.search(self._data, max(self._open_stream().tell() - 1, 0)):
            line_number = self._data.count(b"\n", 0, match.end()) + 1
            message = 'may lack an endpoint or its last field: write "" for the empty field'
            raise_line_error(self.name, line_number, match[0][1:].decode(), message)

    def raise_row_error(self, row_index: int, message: str) -> NoReturn:
        line_number, fields = next(islice(self._iterate_rows(self.delimiter), row_index, None))
        raise_line_error(self.name, line_number, self.delimiter.join(fields), message)

    def _normalize_text(self, header: bool | None) -> None:
        """Rewrite the Unicode spaces and comments that pandas would read as fields."""
        if not self._data.isascii() and re.search(f"[{SPACES}{INVISIBLE}]", self._data.decode()):
            text = re.sub(rf"(?m)^[ \t{SPACES}{INVISIBLE}]+$", "", self._data.decode())
            if self.delimiter == " ":  # between digits, except as a thousands separator
                blank = f"[{SPACES}{INVISIBLE}]+"
                between_digits = rf"(?<=\d)[{SPACES}](?=\d)(?!\d{{3}}\b)"
                text = re.sub(rf"{between_digits}|(?<=\s){blank}|{blank}(?=\s)", " ", text)
            self._data = text.encode()
        if self.delimiter == " " and not header and (b"#" in self._data or b"%" in self._data):
            # Among numeric labels, "#note" starts a comment.
            rows = self._read_sample(" ").values()
            is_numeric = [all(map(layout.is_number, x[:2])) for x in rows if x[0][:1] not in "#%"]
            if all(is_numeric) and 2 * len(is_numeric) > len(rows):
                self._data = re.sub(rb"\n[#%](?=[^\s#%])", b"\n# ", self._data)

    def _parse_csv(self, field_count: int, dtypes: dict[int, Any]) -> pd.DataFrame | None:
        """Return None if a row has more than `field_count` fields or an unclosed quotation."""
        import pandas as pd

        rounds_floats = np.lib.NumpyVersion(pd.__version__) < "3.1.0"
        options: dict[str, Any] = {"float_precision": "round_trip"} if rounds_floats else {}
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                return pd.read_csv(
                    self._open_stream(),
                    sep=self.delimiter.replace(" ", r"\s+"),
                    names=range(field_count),
                    dtype={i: x for i in range(field_count) if (x := dtypes.get(i, "S1"))},
                    na_filter=False,
                    skipinitialspace=True,
                    **options,
                )
        except pd.errors.ParserError:
            return None

    def _raise_parse_error(self, max_column_count: int, max_field_count: int) -> NoReturn:
        row_index = 0
        for row_index, (_, fields) in enumerate(self._iterate_rows(self.delimiter)):
            if len(fields) > max_field_count or len(layout.trim_fields(fields)) > max_column_count:
                message = f"has {len(fields)} fields, in {len(self.column_names)} columns"
                hint = "correct it, or quote any label that contains the delimiter"
                self.raise_row_error(row_index, f"{message}: {hint}")
        self.raise_row_error(row_index, "has an unclosed quotation: close it")

    def _open_stream(self) -> io.BytesIO:
        """Return the text below the skipped lines, without copying it."""
        stream = io.BytesIO(self._data)
        for _ in range(self._skipped_line_count):
            stream.readline()
        return stream

    def _iterate_rows(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the fields of each row that is not empty."""
        lines: Iterator[str] = (line.decode() for line in self._open_stream())
        if not self._skipped_line_count:
            lines = _clear_leading_comments(lines)
        if delimiter == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        line_number = self._skipped_line_count + 1
        try:
            for row in reader:
                if any(fields := [*map(strip_padding, row)]):
                    yield line_number, fields
                line_number = self._skipped_line_count + reader.line_num + 1
        except csv.Error:
            yield line_number, ['"...']

    def _read_sample(self, delimiter: str) -> dict[int, list[str]]:
        """Return the first rows that are not comments, by line number."""
        return {
            line_number: row
            for line_number, row in islice(self._iterate_rows(delimiter), _SAMPLE_ROW_COUNT)
            if not (_COMMENT.match(row[0]) and (delimiter == " " or len(row) == 1))
        }


def _clear_ignored_lines(data: bytes, delimiter: str) -> bytes:
    """Replace comments and rows of empty fields by blank lines, which keeps the line numbers."""
    escaped = re.escape(delimiter.strip(" "))
    pattern = rf'\n(?=[{escaped} \t"#%])(?:[{escaped} \t"]+|[#%](?:[ #%][^\n{escaped}]*)?)(?=\n)'
    return re.sub(pattern.encode(), b"\n", data)


def _clear_leading_comments(lines: Iterator[str]) -> Iterator[str]:
    is_leading = True
    for line in lines:
        is_leading = is_leading and (not line.strip() or bool(_COMMENT.match(line)))
        yield "\n" if is_leading else line
