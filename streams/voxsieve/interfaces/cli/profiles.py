"""list, rename, merge, update-speaker, export-speaker, and `recordings --speaker`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote

from typer import Argument, Exit, Option

from voxsieve.interfaces.cli import flags
from voxsieve.interfaces.cli.connection import Connection, add_connection_flags
from voxsieve.interfaces.cli.output import (
    SOME_UNUSABLE,
    format_count,
    print_data,
    print_error,
    print_json,
    print_line,
    print_table,
)
from voxsieve.interfaces.cli.wording import show_notices
from voxsieve.schema.base import format_json
from voxsieve.schema.speakers import Event, RecordingSource

if TYPE_CHECKING:
    from voxsieve.interfaces.python.gallery import Voxsieve


@add_connection_flags()
def list_speakers(
    connection: Connection,
    watchlist: Annotated[str | None, Option(help="List only this watchlist.")] = None,
    json: flags.Json = False,
) -> None:
    """List the enrolled speakers."""
    flags.defer_garbage_collection()
    speakers = connection.require_named_collection(connection.open_gallery()).list(watchlist)
    if json:
        print_json(*speakers)
    elif speakers:
        rows = [
            (
                speaker.speaker,
                speaker.recordings,
                round(speaker.speech_seconds),
                speaker.enrolled.date(),
                speaker.expires or "",
                ", ".join(speaker.watchlists),
            )
            for speaker in speakers
        ]
        print_table(["speaker", "recordings", "speech (s)", "enrolled", "expires", "watchlists"], rows)
    else:
        print_line("nobody is enrolled")


@add_connection_flags()
def rename_speaker(
    connection: Connection,
    speaker: Annotated[str, Argument(metavar="OLD", help="An enrolled speaker.")],
    target: Annotated[str, Argument(metavar="NEW", help="A name that is not enrolled.")],
    json: flags.Json = False,
) -> None:
    """Rename a speaker, and erase the old name."""
    event = connection.open_gallery().rename(speaker, target)
    raise Exit(_show_change(event, f"renamed {event.speaker} to {event.target}", json))


@add_connection_flags()
def merge_speakers(
    connection: Connection,
    speaker: Annotated[str, Argument(metavar="ID", help="The speaker whose name is erased.")],
    target: Annotated[str, Option("--into", help="The speaker who remains.")],
    json: flags.Json = False,
) -> None:
    """Combine two speakers who are one person. The earlier of their expiries applies."""
    event = connection.open_gallery().merge(speaker, target)
    recordings = format_count(event.recordings, "recording")
    raise Exit(_show_change(event, f"merged {event.speaker} into {event.target}, who has {recordings}", json))


@add_connection_flags()
def update_speaker(
    connection: Connection,
    speaker: Annotated[str, Argument(metavar="ID", help="An enrolled speaker.")],
    consent: Annotated[str | None, Option(help="A consent reference to add.")] = None,
    expires: Annotated[str | None, Option(help="When to erase the speaker: an ISO date or time, in UTC.")] = None,
    no_expiry: Annotated[bool, Option("--no-expiry", help="Remove the expiry.")] = False,
    json: flags.Json = False,
) -> None:
    """Record a speaker's consent, or change when they are erased."""
    event = connection.open_gallery().update_speaker(speaker, consent=consent, expires=expires, no_expiry=no_expiry)
    raise Exit(_show_change(event, f"updated {event.speaker}", json))


@add_connection_flags()
def export_speaker(
    connection: Connection,
    speaker: Annotated[str, Argument(metavar="ID", help="Whose data to export.")],
    out: Annotated[Path | None, Option(help="The JSON file to write.", show_default="standard output")] = None,
    json: Annotated[bool, Option("--json", help="Print the JSON on one line.")] = False,
) -> None:
    """Export everything that is held about one person, including voiceprints and appearances, as JSON."""
    export = connection.open_gallery().export_speaker(speaker, out)
    if out:
        counts = format_count(len(export.recordings), "recording"), format_count(len(export.appearances), "appearance")
        print_line(f"wrote {export.profile.speaker}, with {' and '.join(counts)}, to {out}")
    elif json:
        print_json(export)
    else:
        print_data(format_json(export))
    if export.reason:
        print_error(f"{speaker}: {export.reason}")
    if ids := export.possible_appearances:
        print_error(
            f"{speaker}: only the ids of {format_count(len(ids), 'possible voice')} in the archive are included"
        )


def manage_speaker_recordings(gallery: Voxsieve, speaker: str, removed_ids: list[str], as_json: bool) -> int:
    """Remove `removed_ids` or, if there are none, list the recordings. Return the exit status."""
    statuses = [0]
    for recording_id in removed_ids:
        event = gallery.remove_recording(speaker, recording_id)
        message = f"removed {recording_id} from {event.speaker}, who has {format_count(event.recordings, 'recording')}"
        statuses.append(_show_change(event, message, as_json, recording_id))
    if removed_ids:
        return max(statuses)
    recordings = gallery.list_recordings(speaker)
    if as_json:
        print_json(*recordings)
    else:
        rows = [(item.id, f"{item.speech_seconds:.1f}", _describe_source(item.source)) for item in recordings]
        print_table(["id", "speech (s)", "source"], rows)
    return 0


def _describe_source(source: RecordingSource | None) -> str:
    if source is None:
        return "unknown"
    parts = [unquote(source.uri.removeprefix("file://")) if source.uri else f"SHA-256 {source.sha256}"]
    parts += [f"channel {source.channel}"] if source.channel else []
    parts += [f"from {source.start:g} s"] if source.start else []
    parts += [f"to {source.end:g} s"] if source.end else []
    parts += [f"the voice at {source.spans[0][0]:g} s"] if source.spans else []
    return ", ".join(parts)


def _show_change(event: Event, message: str, as_json: bool, subject: str | None = None) -> int:
    """`message` describes a success. Return the exit status."""
    if as_json:
        print_json(event)
    elif event.code:
        print_error(f"{subject or event.speaker}: {event.reason}")
    else:
        print_line(message)
        show_notices(event.target, event.notices)
    return SOME_UNUSABLE if event.code else 0
