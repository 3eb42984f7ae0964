"""Lists of recordings: a delimited table, or a Kaldi data directory."""

import csv
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.audio.time_range import check_time_range
from voxsieve_engine.common.errors import AudioError, ManifestError
from voxsieve_engine.common.text import normalize_text
from voxsieve_engine.formats.dates import DateOrder, infer_date_order, parse_date
from voxsieve_engine.formats.delimited import Record, parse_number, read_table, resolve_decimal_commas
from voxsieve_engine.formats.kaldi_directory import find_data_directory, read_data_directory
from voxsieve_engine.formats.text_files import read_text_file

SPREADSHEET_SUFFIXES = (".ods", ".xls", ".xlsx")
_AUDIO_COLUMNS = ("path", "channel", "encoding", "start", "end")
_LABEL_COLUMNS = ("speaker", "session")
_DATE_COLUMNS = ("date", "expires")
_METADATA_COLUMN = re.compile(r"meta[-_:. ]\s*(.+)", re.IGNORECASE)
_CLOCK_TIME = re.compile(r"(\d{1,3}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")

type NoticeCallback = Callable[[str], object]

log_notice: NoticeCallback = logging.getLogger(__name__).warning


@dataclass(frozen=True)
class ManifestRow:
    source: str  # The path as written, with `#t=START,END` for a time range; or Kaldi's utterance id.
    audio: Audio
    speaker: str = ""
    session: str = ""
    options: dict[str, Any] = field(default_factory=dict)  # The cells of `BatchColumns`, as keyword arguments.


@dataclass(frozen=True)
class BatchColumns:
    """The further columns of a command that treats each row separately. A bad row is then its audio's `error`."""

    options: Sequence[str] = ()
    metadata: Sequence[str] = ()  # Kept as metadata, besides those named `meta-NAME`.
    date_order: DateOrder | None = None
    optional_metadata: Sequence[str] = ()  # Kept as metadata if the manifest has them.


def read_manifest(
    path: Path,
    *,
    require_speakers: bool = True,
    columns: BatchColumns | None = None,
    on_notice: NoticeCallback = log_notice,
) -> list[ManifestRow]:
    """Return the rows in order. `on_notice` gets one line that names the unused columns."""
    try:
        if directory := find_data_directory(path):
            utterances = read_data_directory(directory, require_speakers=require_speakers)
            rows = [ManifestRow(item.id, item.audio, item.speaker, item.recording_id) for item in utterances]
        elif path.is_dir():
            raise ValueError("it is a directory without a wav.scp; name a table, or a Kaldi data directory")
        elif path.suffix.lower() in SPREADSHEET_SUFFIXES:
            raise ValueError('it is a spreadsheet; save it as "CSV UTF-8"')
        else:
            rows = _Table(path, require_speakers, columns).list_rows(on_notice)
        if not rows:
            raise ValueError("it lists no recordings")
        _check_letter_case(rows)
    except (ValueError, csv.Error) as error:
        raise ManifestError(f"{path}: {error}") from None
    return rows


def list_audio_paths(rows: Iterable[ManifestRow]) -> list[Path]:
    """The files that `rows` read, which no output may replace."""
    return list(dict.fromkeys(row.audio.data for row in rows if isinstance(row.audio.data, Path)))


class _Table:
    def __init__(self, path: Path, require_speakers: bool, columns: BatchColumns | None) -> None:
        self._path, self._is_batch = path, columns is not None
        self._required = ["path", "speaker"] if require_speakers else ["path"]
        self._labels = _LABEL_COLUMNS if columns is None else self._required[1:]
        self._header, self._records = read_table(read_text_file(path), self._required)
        self._options = columns.options if columns else ()
        self._metadata_names = _select_metadata_columns(self._header, columns) if columns else {}
        self._used = {*_AUDIO_COLUMNS, *self._labels, *self._options, *self._metadata_names}
        folded_header = [name.casefold() for name in self._header]
        if repeated := [name for name in self._used if folded_header.count(name) > 1]:
            raise ValueError(f"it has two columns named {repeated[0]}")
        all_cells = [record.cells for record in self._records]
        resolve_decimal_commas(all_cells, ("channel", "start", "end"))
        dates = (cells.get(name, "") for cells in all_cells for name in _DATE_COLUMNS)
        self._date_order = (columns.date_order if columns else None) or infer_date_order(dates)

    def list_rows(self, on_notice: NoticeCallback) -> list[ManifestRow]:
        rows = list(map(self._parse_or_reject, self._records))
        if unused := [name for name in self._header if name and name.casefold() not in self._used]:
            advice = "; --meta-columns keeps columns as metadata" if self._is_batch else ""
            on_notice(f"{self._path}: unused columns: {', '.join(map(repr, unused))}{advice}")
        return rows

    def _parse_or_reject(self, record: Record) -> ManifestRow:
        try:
            return self._parse_record(record)
        except (ValueError, AudioError) as error:
            if not self._is_batch:
                raise ValueError(f"line {record.line_number}: {error}") from None
            audio = Audio(b"", error=f"{self._path}, line {record.line_number}: {error}")
            speaker = normalize_text(record.cells.get("speaker", "")) if self._labels else ""
            source = record.cells.get("path") or f"line {record.line_number}"
            return ManifestRow(source, audio, speaker, options=self._get_metadata_option(record.cells))

    def _parse_record(self, record: Record) -> ManifestRow:
        cells = record.cells
        if record.error:
            raise ValueError(record.error)
        if missing := [name for name in self._required if not cells.get(name)]:
            raise ValueError(f"it has no {missing[0]}")
        source = cells["path"]
        path = self._path.parent / source
        if "\\" in source and not path.exists():
            path = self._path.parent / source.replace("\\", "/")
        start, end = _parse_seconds(cells, "start") or 0.0, _parse_seconds(cells, "end")
        check_time_range(start, end)
        audio = Audio(path, cells.get("encoding") or None, _parse_channel(cells), start=start, end=end)
        if audio.time_range:
            source += "#t=" + ",".join(f"{seconds:.10g}" for seconds in audio.time_range if seconds is not None)
        options = {
            name: parse_date(normalize_text(text), name, self._date_order) if name in _DATE_COLUMNS else text
            for name in self._options
            if (text := cells.get(name))
        }
        labels = {name: normalize_text(cells.get(name, "")) for name in self._labels}
        return ManifestRow(source, audio, **labels, options=options | self._get_metadata_option(cells))

    def _get_metadata_option(self, cells: dict[str, str]) -> dict[str, Any]:
        metadata = {name: text for column, name in self._metadata_names.items() if (text := cells.get(column))}
        return {"metadata": metadata} if metadata else {}


def _select_metadata_columns(header: Sequence[str], columns: BatchColumns) -> dict[str, str]:
    """Map each column's name in lower case to the name of its metadata item, which keeps its letter case."""
    present = {name.casefold() for name in header}
    requested = [*(name for name in columns.optional_metadata if name in present), *columns.metadata]
    if missing := [name for name in requested if name.casefold() not in present]:
        raise ValueError(f"it has no column {missing[0]!r} to keep as metadata")
    prefixed = {name.casefold(): match[1] for name in header if (match := _METADATA_COLUMN.fullmatch(name))}
    selected = {name.casefold(): name for name in requested} | prefixed
    if len(set(selected.values())) < len(selected):
        raise ValueError("two of its columns give the same metadata item; rename one")
    return selected


def _parse_channel(cells: dict[str, str]) -> int | None:
    if not (text := cells.get("channel")):
        return None
    if not (channel := parse_number(text, "channel")).is_integer():
        raise ValueError(f"the channel {text!r} is not a whole number")
    return int(channel)


def _parse_seconds(cells: dict[str, str], column: str) -> float | None:
    if not (text := cells.get(column)):
        return None
    if match := _CLOCK_TIME.fullmatch(text):
        return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", "."))
    try:
        return parse_number(text, column)
    except ValueError as error:
        raise ValueError(f"{error}; give seconds or H:MM:SS, or rename the column if it is not a time range") from None


def _check_letter_case(rows: list[ManifestRow]) -> None:
    spellings: dict[str, str] = {}
    for row in rows:
        first_spelling = spellings.setdefault(row.speaker.casefold(), row.speaker)
        if first_spelling != row.speaker:
            raise ValueError(
                f"the speakers {first_spelling!r} and {row.speaker!r} differ only in letter case; "
                "spell one person one way, and give two people distinct names"
            )
