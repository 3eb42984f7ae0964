"""Real speech for the benchmarks: the splits that `docs/accuracy.md` describes, and a simulated telephone line."""

import argparse
import hashlib
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from platformdirs import user_cache_path
from scipy import signal

from voxsieve_engine.audio.decode import Audio, decode_whole
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.atomic import write_atomic
from voxsieve_engine.common.packing import pack, unpack
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.evaluation.evaluate import split_by_session
from voxsieve_engine.extraction.parallel import extract_batches
from voxsieve_engine.formats.manifest import read_manifest
from voxsieve_engine.formats.table import EmbeddingTable
from voxsieve_engine.models.model import Model

CACHE = user_cache_path("voxsieve-benchmarks")
_TELEPHONE_FILTER = signal.butter(6, [300, 3400], "bandpass", fs=8000, output="sos")


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    default = os.environ.get("VOXSIEVE_TEST_SPEECH") or Path(__file__).parents[2] / "shared/speech"
    parser.add_argument("--speech", type=Path, default=default, help="the directory with the splits' manifests")
    parser.add_argument("--model", help="as for voxsieve --model")
    return parser


def encode_wav(samples: Array, *, telephone: bool = False) -> bytes:
    """16 kHz PCM or, with `telephone`, 300 to 3,400 Hz at 8 kHz in µ-law."""
    buffer = io.BytesIO()
    if telephone:
        filtered = signal.sosfilt(_TELEPHONE_FILTER, soxr.resample(samples, RATE, 8000))
        soundfile.write(buffer, filtered.clip(-1, 1), 8000, "ULAW", format="WAV")
    else:
        soundfile.write(buffer, samples.clip(-1, 1), RATE, "PCM_16", format="WAV")
    return buffer.getvalue()


def hash_file(path: Path) -> str:
    """Include the path, since the manifests of two channels' copies have the same content."""
    return hashlib.sha256(os.fsencode(path.resolve()) + path.read_bytes()).hexdigest()[:8]


def write_wav_copy(manifest: Path, *, telephone: bool = False) -> Path:
    """A cached copy of a manifest's recordings as WAV files, so that timings leave out the codec."""
    directory = CACHE / f"{manifest.stem}-{hash_file(manifest)}-{'telephone' if telephone else 'wideband'}"
    if not (copy := directory / "manifest.tsv").exists():
        directory.mkdir(parents=True, exist_ok=True)
        lines = ["path\tspeaker\tsession\n"]
        for index, row in enumerate(read_manifest(manifest)):
            (directory / f"{index}.wav").write_bytes(encode_wav(decode_whole(row.audio)[:, 0], telephone=telephone))
            lines.append(f"{index}.wav\t{row.speaker}\t{row.session}\n")
        write_atomic(copy, "".join(lines).encode())
    return copy


def load_ten_second_recordings(speech: Path) -> list[bytes]:
    recordings = (decode_whole(row.audio)[:, 0] for row in read_manifest(write_wav_copy(speech / "dev.tsv")))
    return [encode_wav(samples[: 10 * RATE]) for samples in recordings if len(samples) >= 10 * RATE]


@dataclass(frozen=True)
class Split:
    """The usable recordings of a split."""

    voiceprints: Voiceprints
    speakers: Array
    sessions: Array
    first_session: Array  # The recordings that a speaker would be enrolled from.
    unusable_query_count: int = 0  # Later sessions' recordings that gave no voiceprint.

    @classmethod
    def concatenate(cls, parts: Sequence[Split]) -> Split:
        labels = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("speakers", "sessions", "first_session")
        )
        return cls(Voiceprints.concatenate([part.voiceprints for part in parts]), *labels)

    def __getitem__(self, rows: Array) -> Split:
        return Split(self.voiceprints[rows], self.speakers[rows], self.sessions[rows], self.first_session[rows])

    def group_by_speaker(self) -> tuple[Array, Voiceprints, Array]:
        """Names, their recordings in that order, and how many each has."""
        names, counts = np.unique(self.speakers, return_counts=True)
        return names, self.voiceprints[np.argsort(self.speakers, kind="stable")], counts


def extract_split(
    model: Model, manifest: Path, *, telephone: bool = False, seconds: float | None = None, kernel: bool = False
) -> Split:
    """With `seconds`, use the middle of each recording that is at least that long. Results are cached by model."""
    rows = read_manifest(manifest)
    speakers, sessions = np.array([(row.speaker, row.session) for row in rows]).T
    cache_key = f"{model.fingerprint[:16]}-{hash_file(manifest)}-{telephone}-{seconds}-{kernel}"
    cache_file = CACHE / "voiceprints" / cache_key
    if not cache_file.exists():
        indexes, audios = [], []
        for index, row in enumerate(read_manifest(write_wav_copy(manifest))):
            samples = decode_whole(row.audio)[:, 0]
            if (excess := len(samples) - round(seconds * RATE) if seconds else 0) >= 0:
                indexes.append(index)
                audios.append(Audio(encode_wav(samples[excess // 2 : len(samples) - excess // 2], telephone=telephone)))
        table = EmbeddingTable.from_batches(model, extract_batches(model, audios, kernel=kernel, jobs=1))
        cache_file.parent.mkdir(exist_ok=True)
        write_atomic(cache_file, pack((table.voiceprints, np.array(indexes), table.usable)))
    voiceprints, selected, usable = unpack(cache_file.read_bytes(), tuple[Voiceprints, Array, Array])
    first_session, used = split_by_session(speakers, sessions), selected[usable]
    unusable_query_count = int(np.count_nonzero(~first_session[selected[~usable]]))
    return Split(voiceprints, speakers[used], sessions[used], first_session[used], unusable_query_count)
