"""Finds the recordings in directories."""

import stat
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path

from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.formats.kaldi_directory import find_data_directory
from voxsieve_engine.formats.manifest import (
    SPREADSHEET_SUFFIXES,
    BatchColumns,
    ManifestRow,
    NoticeCallback,
    log_notice,
    read_manifest,
)

_MANIFEST_SUFFIXES = (".tsv", ".csv", ".txt", *SPREADSHEET_SUFFIXES)
# Any other file is decoded, so that audio with an unusual extension is indexed or rejected with a reason.
_NON_AUDIO_SUFFIXES = {
    *(".csv", ".db", ".ini", ".jpeg", ".jpg", ".json", ".md"),
    *(".pdf", ".png", ".rttm", ".srt", ".tsv", ".txt", ".xml"),
    *SPREADSHEET_SUFFIXES,
}
_MAX_LISTED_PATHS = 5


def collect_rows(
    names: Sequence[str], on_notice: NoticeCallback = log_notice, columns: BatchColumns | None = None
) -> list[ManifestRow]:
    """Expand files, directories and manifests. `on_notice` gets one line for each reason to skip files or columns."""
    rows = []
    for name in names:
        path = Path(name)
        if find_data_directory(path):
            if path.is_dir():
                on_notice(f"{name}: this is a Kaldi data directory, so only what its wav.scp lists is read")
            rows += read_manifest(path, require_speakers=False)
        elif path.is_dir():
            rows += _DirectoryScan(path).list_rows(on_notice)
        elif path.suffix.lower() in _MANIFEST_SUFFIXES:
            rows += read_manifest(path, require_speakers=False, columns=columns, on_notice=on_notice)
        else:
            rows.append(ManifestRow(name, Audio(path)))
    return rows


def find_recordings(directory: Path, on_notice: NoticeCallback = log_notice) -> list[Path]:
    """Sorted. Unreadable paths are included, so that opening them reports the error."""
    return [Path(row.source) for row in _DirectoryScan(directory).list_rows(on_notice)]


class _DirectoryScan:
    """Follows symlinks, and visits each inode once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._recordings: dict[Path, Audio] = {}
        self._skipped_by_reason: dict[str, list[Path]] = defaultdict(list)
        self._visited_inodes: set[tuple[int, int]] = set()
        # Symlinks wait until no other path is left, so that a recording is named by its real path if it has one here.
        self._pending_paths, self._pending_symlinks = deque([root]), deque[Path]()

    def list_rows(self, on_notice: NoticeCallback) -> list[ManifestRow]:
        while queue := self._pending_paths or self._pending_symlinks:
            path = queue.popleft()
            try:
                if reason := self._visit_path(path):
                    self._skipped_by_reason[reason].append(path)
            except OSError as error:
                self._recordings[path] = Audio(path, error=f"cannot read it: {error.strerror}")
        for reason, paths in self._skipped_by_reason.items():
            listed = ", ".join(repr(str(path.relative_to(self._root))) for path in paths[:_MAX_LISTED_PATHS])
            ellipsis = ", ..." if len(paths) > _MAX_LISTED_PATHS else ""
            on_notice(f"{self._root}: skipped {len(paths)} ({reason}): {listed}{ellipsis}")
        return [ManifestRow(str(path), self._recordings[path]) for path in sorted(self._recordings)]

    def _visit_path(self, path: Path) -> str | None:
        """Return the reason if `path` is skipped."""
        is_root = path == self._root
        if path.name.startswith(".") and not is_root:
            return "hidden"
        status = path.stat()
        is_directory = stat.S_ISDIR(status.st_mode)
        if not (is_directory or stat.S_ISREG(status.st_mode)):
            return "not a regular file"
        if not is_directory and path.suffix.lower() in _NON_AUDIO_SUFFIXES:
            return "not audio, by extension"
        if is_directory and not is_root and path.parent.resolve().is_relative_to(path.resolve()):
            return "symlink to a parent directory"
        if (status.st_dev, status.st_ino) in self._visited_inodes:
            return "link to a path that is already listed"
        self._visited_inodes.add((status.st_dev, status.st_ino))
        if is_directory:
            for child in sorted(path.iterdir()):
                (self._pending_symlinks if child.is_symlink() else self._pending_paths).append(child)
        else:
            self._recordings[path] = Audio(path)
        return None
