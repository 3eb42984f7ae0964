"""The inputs and commands of `benchmarks.scaling`, grouped by what grows, and in dependency order.

`demo`, `topics`, `models` and `encryption generate-key` have no input. `scaling_servers` has `serve` and `web`.
"""

import asyncio
import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.conversations import load_chapters, simulate_conversation
from benchmarks.filling import fill_archive, fill_speakers, write_vectors
from benchmarks.review import fill_audit_trail, fill_hits
from benchmarks.speech import encode_wav, write_wav_copy
from tests.support.samples import get_sample_path
from tests.support.servers.kafka import Kafka
from tests.support.servers.redis import Redis
from tests.support.servers.service import Service
from voxsieve import Client, Voxsieve
from voxsieve.schema.web import CreateKeyOptions
from voxsieve.service.web.access import AccessControl
from voxsieve.state.encryption.keys import generate_key
from voxsieve.state.records import hash_name
from voxsieve.state.voice_ids.aliases import format_voice_id
from voxsieve.state.web_store import open_web_store
from voxsieve_engine.audio.decode import decode_whole
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.formats.manifest import read_manifest
from voxsieve_engine.index.pq.index import KERNELS
from voxsieve_engine.models.catalog import open_model

Commands = Iterator[tuple[str, list[object]]]  # Each with its title.
_ONE_JOB = "--jobs", 1
_SAMPLE, _OTHER_SAMPLE = get_sample_path("john", 1), get_sample_path("cori", 1)
_RECIPE = "gaussians = 32\nrank = 40\nlda_dim = 20\nspeeds = [1.0]\naugment = false\nkernel = {wanted = false}\n"


@dataclass(frozen=True)
class Inputs:
    speech: Path
    directory: Path  # Also the store.
    size: int


def split_commands(script: str, **values: object) -> Commands:
    """Each command is its own title. An upper-case word stands for that item of `values`, which may be a list."""
    for line in re.split(r"; |\n +", script.strip()):
        words = (values.get(word.lower(), word) if word.isupper() else word for word in line.split())
        yield line, [item for word in words for item in (word if isinstance(word, list) else [word])]


def generate_length_commands(inputs: Inputs) -> Commands:
    chapters, rng = load_chapters(inputs.speech / "dev.tsv"), np.random.default_rng(0)
    recordings = itertools.chain.from_iterable(next(iter(chapters.values())))
    monologue = np.concatenate([decode_whole(audio)[:, 0] for audio in recordings])
    conversation = simulate_conversation(chapters, 3, inputs.size, rng).samples
    paths = {name: inputs.directory / f"{name}.wav" for name in ("monologue", "conversation")}
    for path, samples in zip(paths.values(), (monologue, conversation), strict=True):
        path.write_bytes(encode_wav(np.resize(samples, inputs.size * RATE)))
    with Voxsieve(inputs.directory) as gallery:
        fill_speakers(gallery.collection, 100)
    yield from split_commands(
        """
        enroll --speaker one MONOLOGUE; verify --speaker one MONOLOGUE; search MONOLOGUE; search CONVERSATION
        listen MONOLOGUE; listen CONVERSATION; diarize CONVERSATION; ingest CONVERSATION; find MONOLOGUE
        """,
        **paths,
    )


def write_manifest(inputs: Inputs) -> tuple[Path, list[Path]]:
    """Each speaker has two recordings from each of two sessions. A person's next four get another name."""
    chapters = load_chapters(inputs.speech / "dev.tsv")
    rows = [
        (Path(str(audio.data)), f"{speaker}-{start}", session_index)
        for start in range(0, 60, 2)
        for speaker, sessions in chapters.items()
        for session_index, session in enumerate(sessions[:2])
        for audio in session[start : start + 2]
    ][: inputs.size]
    if len(rows) < inputs.size:
        raise ValueError(f"the speech has only {len(rows)} of {inputs.size} recordings")
    manifest = inputs.directory / "manifest.tsv"
    manifest.write_text("path\tspeaker\tsession\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows))
    return manifest, [path for path, _, _ in rows]


def generate_file_commands(inputs: Inputs) -> Commands:
    (manifest, files), directory = write_manifest(inputs), inputs.directory
    (old_model := directory / "old.vxm").write_bytes(replace(open_model(None), kernel=None).to_bytes())
    (recipe := directory / "recipe.toml").write_text(_RECIPE)
    for title, arguments in split_commands(
        """
        enroll --manifest MANIFEST --model OLD; migrate --model default; search FILES
        embed MANIFEST --out NPZ; score MANIFEST --out NPY; evaluate MANIFEST --report HTML
        calibrate MANIFEST --out VXM; train MANIFEST --recipe RECIPE --out VXM
        """,
        **{suffix: directory / f"out.{suffix}" for suffix in ("npz", "npy", "html", "vxm")},
        manifest=manifest,
        files=files,
        old=old_model,
        recipe=recipe,
    ):
        yield title, [*arguments, *_ONE_JOB]


def generate_adapt_commands(inputs: Inputs) -> Commands:
    """It needs 100 recordings of one bandwidth."""
    files = [row.audio.data for row in read_manifest(write_wav_copy(inputs.speech / "dev.tsv"))[: inputs.size]]
    yield from split_commands("adapt FILES --out VXM --jobs 1", files=files, vxm=inputs.directory / "out.vxm")


def generate_archive_commands(inputs: Inputs) -> Commands:
    with Voxsieve(inputs.directory) as gallery:
        fill_speakers(gallery.collection, 100)
    yield from split_commands(
        """
        diarize FILES --jobs 1; ingest FILES --jobs 1; verify --speaker simulated-0 FILES
        """,
        files=write_manifest(inputs)[1],
    )


def generate_store_commands(inputs: Inputs) -> Commands:
    directory, size = inputs.directory, inputs.size
    with Voxsieve(directory) as gallery:
        fill_speakers(gallery.collection, size)
        fill_archive(gallery.collection, size)
        context, speakers = gallery.service.context, [f"simulated-{index}" for index in range(size)]  # type: ignore[attr-defined]
        fill_hits(context, speakers, size // 10)
        fill_audit_trail(context, speakers, size)
    write_vectors(vectors := directory / "vectors.npz", size)
    KERNELS.load()  # Compiles the scan, which happens once after an install.
    values = {"file": _SAMPLE, "other": _OTHER_SAMPLE, "vectors": vectors}
    values |= {name: directory / f"{name}.zip" for name in ("backup", "encrypted", "decrypted")}
    ids = {f"id{index}": format_voice_id(hash_name(f"speaker {index}")) for index in range(3)}
    yield from split_commands(
        """
        enroll --speaker one FILE; enroll --speaker two OTHER; search FILE; search FILE --index exact
        verify --speaker one FILE; listen FILE; ingest FILE; diarize FILE; find FILE; find --speaker one
        discover --limit 100; voice show ID0; voice merge ID0 --into ID1; voice split ID0; voice delete ID2
        list; recordings; recordings --delete 1.wav; watchlist set few; watchlist add few one
        search FILE --watchlist few; list --watchlist few; watchlist list; watchlist remove few one; watchlist drop few
        update-speaker one --consent yes; export-speaker one; rename one three; merge two --into three
        delete three --appearances; audit --actor rare; configure --false-alarm 0.001; check; export BACKUP
        import BACKUP --store RESTORED; import VECTORS --store IMPORTED; adapt; reindex; encryption status
        """,
        **values | ids | {name: directory / name for name in ("restored", "imported")},
    )
    os.environ |= {"VOXSIEVE_ENCRYPTION_KEY": generate_key(), "VOXSIEVE_STORE": str(directory / "imported")}
    yield from split_commands(
        "encryption rotate; export ENCRYPTED; encryption decrypt-backup ENCRYPTED DECRYPTED", **values
    )


def generate_name_commands(inputs: Inputs) -> Commands:
    with Voxsieve(inputs.directory) as gallery:
        fill_speakers(gallery.collection, 5000)
        fill_archive(gallery.collection, 5000)
        gallery.set_watchlist("many")
    with closing(open_web_store(inputs.directory)) as store:
        for index in range(inputs.size):
            AccessControl(store).create_key(CreateKeyOptions(name=f"key-{index}", role="reader"))
    yield from split_commands(
        """
        watchlist add many NAMES; find --watchlist many; watchlist remove many NAMES; delete NAMES
        recordings DELETES; keys create new --role admin; keys list; keys revoke new
        """,
        names=[f"simulated-{index}" for index in range(inputs.size)],
        deletes=[f"--delete={index}.wav" for index in range(inputs.size)],
    )


def generate_kafka_commands(inputs: Inputs) -> Commands:
    async def send_searches(servers: str) -> None:
        async with Client(servers) as client:
            await asyncio.gather(*(client.search(_SAMPLE) for _ in range(inputs.size)))

    with Kafka(inputs.directory / "kafka") as kafka, Redis(inputs.directory) as redis:
        with Voxsieve(redis.url) as gallery:
            fill_speakers(gallery.collection, 100)
        os.environ |= {"VOXSIEVE_KAFKA": kafka.servers, "VOXSIEVE_STORE": redis.url}
        with Service(inputs.directory, kafka.servers, redis.url, "default", "--role", "search"):
            asyncio.run(send_searches(kafka.servers))
            yield from split_commands("status; replay --topic search --since 1h")


# By name: what grows, its usual size, and the commands.
GROUPS: dict[str, tuple[str, int, Callable[[Inputs], Commands]]] = {
    "length": ("seconds of audio in one file", 60, generate_length_commands),
    "files": ("files or manifest rows", 48, generate_file_commands),
    "adapt": ("files", 120, generate_adapt_commands),
    "archive": ("files", 10, generate_archive_commands),
    "store": ("simulated speakers, archived voices and audit entries", 10_000, generate_store_commands),
    "names": ("names in the command, or keys in the store", 30, generate_name_commands),
    "kafka": ("past searches in Kafka", 20, generate_kafka_commands),
}
