"""Writes `0.1.0.zip`. Run `python make_fixtures.py FREE_PORT` with Voxsieve 0.1.0 installed and `redis-server` on PATH.

All audio is the package's synthetic samples, which the archive refers to by name.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import msgspec
from scipy.io import wavfile
from voxsieve.cli.demo import SAMPLES
from voxsieve.events import Event, RecordingEvent, SearchResult

from voxsieve import Client, Voxsieve
from voxsieve_engine.audio.decode import Audio, decode_whole
from voxsieve_engine.training.augmentation import at_speed

VOICES = ["cori", "john", "kristin", "norman"]
RECIPE = "gaussians = 16\nrank = 20\nspeeds = [1.0]\nubm_iterations = 1\n[kernel]\ngaussians = 8\nrank = 4\n"


def run_command(*arguments):
    subprocess.run([sys.executable, "-m", "voxsieve", *map(str, arguments)], check=True)


def train_model(directory):
    lines = ["path\tspeaker\tsession"]
    for voice in VOICES:
        for speed in (0.85, 1, 1.18):
            for number in (1, 2):
                samples = decode_whole(Audio(SAMPLES / voice / f"{number}.opus"))[:, 0]
                wavfile.write(directory / f"{voice}-{speed}-{number}.wav", 16000, at_speed(samples, speed))
                lines.append(f"{voice}-{speed}-{number}.wav\t{voice}-{speed}\t{number}")
    manifest, recipe, model = directory / "corpus.tsv", directory / "recipe.toml", directory / "tiny.vxm"
    manifest.write_text("\n".join(lines))
    recipe.write_text(RECIPE)
    run_command("train", manifest, "--recipe", recipe, "--out", model, "--jobs", 1)
    return model


def fill_collection(gallery):
    """Return what 0.1.0 reads back from it."""
    gallery.set_watchlist("fraud", 0.001)
    gallery.enroll("cori", SAMPLES / "cori/1.opus", consent="form-1", expires="2999-01-01", metadata={"case": "7"})
    gallery.enroll("john", SAMPLES / "john/1.opus", watchlist="fraud")
    gallery.enroll("john", SAMPLES / "john/2.opus", channel=1)
    gallery.enroll("erased", SAMPLES / "strangers/1.opus")
    gallery.delete("erased")
    for name in ("john/3.opus", "kristin/1.opus"):
        gallery.archive.ingest(SAMPLES / name, name=name, date="2020-01-01", metadata={"show": "news"})
    # What `discover --name` does with a group, which this small model cannot form.
    (key,) = [key for key, voice in list_voices(gallery) if voice["recording"]["recording"] == "kristin/1.opus"]
    gallery.archive._discovery.__class__._members = lambda _: [[key]]
    gallery.archive.name(f"{key:016x}"[-10:], "kristin")
    matches = gallery.search(SAMPLES / "john/3.opus").matches
    return {"speakers": gallery.list(), "recordings": gallery.archive.recordings(), "matches": matches}


def list_voices(gallery):
    pages = gallery.collection.store.section("voices").changes({}, ["profile"])
    return [(k, json.loads(v)) for page in pages for k, v in zip(page.keys, page.columns["profile"], strict=True)]


async def capture_messages():
    """The messages that `Client` sends, with each sample's name in place of its bytes."""
    messages, names = [], {path.read_bytes(): str(path.relative_to(SAMPLES)) for path in SAMPLES.rglob("*.opus")}

    async def send(topic, key, value, headers, request_id):
        text_headers = {name: data.decode() for name, data in headers} | {"request-id": request_id}
        sample = names[value] if value else None
        messages.append({"topic": topic.rpartition(".")[2], "key": key, "sample": sample, "headers": text_headers})

    async def ask(result_type, *message):
        await send(*message)
        if result_type is RecordingEvent:
            return RecordingEvent(type="ingested", version=1)
        return {Event: Event, SearchResult: SearchResult}[result_type].refusal("invalid_request", "not sent")

    client = Client("127.0.0.1:9092")  # Never connected.
    client._session.send, client._session.ask = send, ask
    await client.enroll("norman", SAMPLES / "norman/1.opus", watchlist="fraud", metadata={"case": "8"})
    await client.delete("cori")
    await client.ingest(SAMPLES / "norman/2.opus", name="upload", date="2021-01-01")
    await client.search(SAMPLES / "john/3.opus", top=1)
    return messages


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        model, expected = train_model(directory), {}
        with Voxsieve(directory, model=model) as gallery:
            expected["sqlite"] = fill_collection(gallery)
        run_command("export", directory / "backup.zip", "--store", directory)
        port = sys.argv[1]
        command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", name, "--save", "3600 1"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                time.sleep(2)
                with Voxsieve(f"redis://127.0.0.1:{port}", model=model) as gallery:
                    expected["redis"] = fill_collection(gallery)
            finally:
                server.terminate()  # It saves dump.rdb as it stops.
        (directory / "expected.json").write_bytes(msgspec.json.encode(expected))
        (directory / "messages.json").write_text(json.dumps(asyncio.run(capture_messages())))
        with zipfile.ZipFile(Path(__file__).with_name("0.1.0.zip"), "w", zipfile.ZIP_LZMA) as archive:
            for member in ("default.sqlite", "dump.rdb", "backup.zip", "expected.json", "messages.json"):
                archive.write(directory / member, member)


if __name__ == "__main__":
    main()
