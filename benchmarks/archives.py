"""`find` and `ingest` on recordings assembled from real speech: short conversations, or long recordings."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits

from benchmarks.conversations import (
    Chapters,
    Conversation,
    Turn,
    load_chapters,
    simulate_broadcast,
    simulate_conversation,
)
from benchmarks.speech import build_parser, encode_wav
from benchmarks.tables import print_table
from benchmarks.timing import VOXSIEVE, measure_command
from voxsieve import Voxsieve
from voxsieve_engine.audio.decode import decode_whole
from voxsieve_engine.audio.resample import RATE

QUERY_SECONDS = 10
_FIND_HEADER = ["found by default, at precision", "found at 90% precision", "at 95%"]


def measure_find(gallery: Voxsieve, chapters: Chapters, turns_by_recording: dict[str, list[Turn]]) -> list[str]:
    """In speaking time, over a query for each speaker of `chapters`, from their first chapter."""
    rows = []  # Score, seconds listed, seconds of those that are correct, and whether the default lists it.
    for name, sessions in chapters.items():
        query = encode_wav(np.concatenate([decode_whole(audio)[:, 0] for audio in sessions[0]])[: QUERY_SECONDS * RATE])
        default_appearances = gallery.archive.find(query, limit=1000).appearances
        for appearance in gallery.archive.find(query, min_score=-3, limit=1000).appearances:
            correct_seconds = sum(
                max(0, min(end, appearance.end) - max(start, appearance.start))
                for start, end, speaker in turns_by_recording[appearance.recording]
                if speaker == name
            )
            rows.append(
                (
                    appearance.score,
                    appearance.end - appearance.start,
                    correct_seconds,
                    appearance in default_appearances,
                )
            )
    scores, seconds, correct, is_default = np.array(sorted(rows, reverse=True)).T
    total = sum(end - start for turns in turns_by_recording.values() for start, end, name in turns if name in chapters)
    is_cutoff = np.append(scores[1:] < scores[:-1], True)  # All turns of one voice have the same score.
    precision, recall = (np.cumsum(correct) / np.cumsum(seconds))[is_cutoff], np.cumsum(correct)[is_cutoff] / total
    recalls = [f"{recall[precision >= minimum].max(initial=0):.0%}" for minimum in (0.9, 0.95)]
    return [f"{correct @ is_default / total:.0%} at {correct @ is_default / (seconds @ is_default):.0%}", *recalls]


def write_recording(path: Path, conversations: Iterable[Conversation]) -> list[Turn]:
    turns = []
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for conversation in conversations:
            offset = file.frames / RATE
            turns += [(offset + start, offset + end, speaker) for start, end, speaker in conversation.turns]
            file.write(conversation.samples.clip(-1, 1))
    return turns


def report_long_recording(directory: Path, manifest: Path, hours: float, model: str | None) -> None:
    """Speakers with one chapter are not queried. The others appear with all of their chapters but the first."""
    path, store = directory / "long.wav", directory / "store"
    recordings = {
        name: [audio for session in sessions[1:] or sessions for audio in session]
        for name, sessions in load_chapters(manifest, 1).items()
    }
    turns = write_recording(path, simulate_broadcast(recordings, hours * 3600, np.random.default_rng(0)))
    cost = measure_command(*VOXSIEVE, "ingest", path, "--store", store, *(["--model", model] if model else []))
    gallery = Voxsieve(store)
    (recording,) = gallery.archive.recordings()
    row = [recording.voices, f"{recording.seconds / cost.cpu:.0f}", f"{cost.megabytes:.0f}"]
    row += measure_find(gallery, load_chapters(manifest), {recording.recording: turns})
    title = f"{hours:g} hours with {len({speaker for *_, speaker in turns})} speakers, by `voxsieve ingest`"
    print_table(title, ["voices", "× real time", "MB", *_FIND_HEADER], [row])


def report_conversations(directory: Path, manifest: Path, count: int, model: str | None) -> None:
    chapters, rng = load_chapters(manifest), np.random.default_rng(0)
    conversations = {f"{index}": simulate_conversation(chapters, 2 + index % 4, 120, rng) for index in range(count)}
    gallery = Voxsieve(directory, model=model)
    list(gallery.archive.ingest_many((name, encode_wav(item.samples)) for name, item in conversations.items()))
    row = measure_find(gallery, chapters, {name: item.turns for name, item in conversations.items()})
    print_table(f"{count} conversations of 2 to 5 speakers, {QUERY_SECONDS} s queries", _FIND_HEADER, [row])


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--conversations", type=int, default=40)
    parser.add_argument("--hours", type=float, help="ingest one recording of this length instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.hours:
            report_long_recording(Path(directory), arguments.speech / "dev.tsv", arguments.hours, arguments.model)
        else:
            report_conversations(
                Path(directory), arguments.speech / "dev.tsv", arguments.conversations, arguments.model
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
