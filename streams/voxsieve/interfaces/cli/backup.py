"""export and import."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from voxsieve.interfaces.cli import flags
from voxsieve.interfaces.cli.connection import Connection, add_connection_flags
from voxsieve.interfaces.cli.output import (
    SOME_UNUSABLE,
    format_count,
    print_error,
    print_json,
    print_line,
    show_progress,
)
from voxsieve.interfaces.cli.wording import show_event
from voxsieve.schema.exports import Export, Restore, RestoreResult


@add_connection_flags()
def export_collection(
    connection: Connection,
    out: Annotated[Path, Argument(help="The backup to write: a zip file.")],
    json: flags.Json = False,
) -> None:
    """Write a whole collection, with its model and its archive, to one file."""
    service = connection.open_store_service("export")
    with show_progress(not json) as progress:
        result = service.run_command(Export(path=str(out)), progress)
    if json:
        print_json(result)
    else:
        print_line(f"wrote {format_count(result.speakers, 'speaker')} to {out}")


@add_connection_flags(model=True)
def import_file(
    connection: Connection,
    file: Annotated[Path, Argument(help="A backup, or vectors as .npz or Kaldi's .ark or .scp.")],
    utt2spk: Annotated[
        Path | None, Option(help="Kaldi's list of each vector's speaker.", show_default="its name")
    ] = None,
    restore_erased: Annotated[
        bool, Option("--restore-erased", help="Also restore what this collection has erased from a backup.")
    ] = False,
    json: flags.Json = False,
) -> None:
    """Restore a backup, or enrol vectors that were made elsewhere. What the collection already has is kept."""
    from voxsieve_engine.formats.vectors import Vectors

    flags.defer_garbage_collection()
    if file.suffix.lower() not in Vectors.suffixes:
        service = connection.open_store_service(Restore.route.operation)
        with show_progress(not json) as progress:
            result = service.run_command(Restore(path=str(file), restore_erased=restore_erased), progress)
        if json:
            print_json(result)
        else:
            _show_restore_result(result)
        return
    gallery = connection.open_gallery(check_lookalikes=False)
    vectors, speakers, enrolled_count = Vectors.read(file, utt2spk), set(), 0
    row_count = len(vectors.names) + len(vectors.rejected)
    with show_progress(not json) as progress:
        on_progress = progress("Enrolling", row_count)
        for event in gallery.enroll_vectors(vectors):
            show_event(event, json, quiet=True)
            if event.type == "enrolled":
                speakers.add(event.speaker)
                enrolled_count += 1
            on_progress(1)
    if not json:
        print_line(f"enrolled {enrolled_count} vectors, of {len(speakers)} speakers")
    raise Exit(SOME_UNUSABLE if enrolled_count < row_count else 0)


def _show_restore_result(result: RestoreResult) -> None:
    remedy = "which this collection erased; --restore-erased restores"
    for name in result.erased_speakers:
        print_error(f"skipped the speaker {name}, {remedy} them")
    for name in result.erased_recordings:
        print_error(f"skipped the recording {name}, {remedy} it")
    if result.erased_appearances:
        print_error(f"skipped {format_count(result.erased_appearances, 'archived voice')}, {remedy} them")
    if result.expired_speakers:
        print_error(f"skipped {format_count(result.expired_speakers, 'expired speaker')}")
    for name, false_alarm in result.tightened_watchlists.items():
        print_error(f"the watchlist {name} now has the backup's stricter false-alarm rate, {false_alarm:g}")
    kept = f", and left {result.kept_speakers} as the collection already has them" if result.kept_speakers else ""
    print_line(f"added {format_count(result.added_speakers, 'speaker')}{kept}")
    if result.added_recordings:
        print_line(f"added {format_count(result.added_recordings, 'archived recording')}")
    if result.repaired_entries:
        print_line(f"replaced {format_count(result.repaired_entries, 'damaged item')}")
