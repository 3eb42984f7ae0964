"""Delimited tables, as editors and spreadsheets save them. Errors are ValueError or csv.Error."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from voxsieve_engine.common.text import normalize_text

_DELIMITERS = "\t,;|"
_MAX_HEADER_LINE = 100
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Record:
    line_number: int
    cells: dict[str, str]  # By the header's names, in lower case.
    error: str | None = None


def read_table(text: str, required: Sequence[str]) -> tuple[list[str], list[Record]]:
    """Return the header's names as written, and the rows. The header must name the `required` columns."""
    header_line, delimiter, names = _find_header(text, required)
    header, records = _normalize_header(names), []
    reader = csv.reader(io.StringIO(text).readlines()[header_line:], delimiter=delimiter, skipinitialspace=True)
    last_line = header_line
    for raw_cells in reader:
        first_line, last_line = last_line + 1, header_line + reader.line_num
        # A note may have several lines. One that has a line with a row's delimiters has consumed that row.
        if last_line > first_line and any(
            name in required or any(line.count(delimiter) >= len(header) - 1 for line in cell.split("\n")[1:])
            for name, cell in itertools.zip_longest(header, raw_cells, fillvalue="")
            if "\n" in cell
        ):
            raise ValueError(f"line {first_line} opens a quotation mark and does not close it on that line")
        cells = [cell.strip() for cell in raw_cells]
        is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:]) and len(header) > 1
        if any(cells) and not is_comment and _normalize_header(cells) != header:
            error = f"it has more cells than the header; quote values with {delimiter!r}"
            cells_by_name = dict(zip(header, cells, strict=False))
            records.append(Record(first_line, cells_by_name, error if any(cells[len(header) :]) else None))
    return names, records


def resolve_decimal_commas(records: Sequence[dict[str, str]], columns: Sequence[str]) -> None:
    """If any number in `columns` can only have a decimal comma, replace the comma of every one with a point."""
    cells = [(record, name) for record in records for name in columns if _COMMA_NUMBER.fullmatch(record.get(name, ""))]
    if any(not _AMBIGUOUS_NUMBER.fullmatch(record[name]) for record, name in cells):
        for record, name in cells:
            record[name] = record[name].replace(",", ".")


def parse_number(text: str, column: str) -> float:
    if _AMBIGUOUS_NUMBER.fullmatch(text):
        raise ValueError(f"the comma in the {column} {text!r} may separate thousands or decimals; use a decimal point")
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"the {column} {text!r} is not a number")
    return float(text)


def _find_header(text: str, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the line number, delimiter and names of the first line that names the `required` columns."""
    for line_number, line in enumerate(text.split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE], 1):
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if set(required) <= set(_normalize_header(names)):
                return line_number, delimiter, list(map(normalize_text, names))
    raise ValueError(f"no header line names the columns: {', '.join(required)}")


def _normalize_header(cells: list[str]) -> list[str]:
    return [normalize_text(cell).casefold() for cell in cells]
