import os
import subprocess
import sys

import pytest

from tests.support.samples import encode_wav, get_sample_path, get_top_speaker, parse_json_lines, read_waveform
from tests.support.servers.redis import Redis
from voxsieve import Voxsieve, VoxsieveError


@pytest.fixture
def manifest(tmp_path):
    samples = read_waveform(get_sample_path("john", 1))[:24_000]
    for index in range(150):
        (tmp_path / f"{index}.wav").write_bytes(encode_wav(samples[index:]))
    (tmp_path / "m.tsv").write_text(
        "path\tspeaker\n" + "".join(f"{index}.wav\ts{index % 10}\n" for index in range(150))
    )
    return tmp_path / "m.tsv"


def start_enroll_command(manifest):
    command = ["enroll", "--manifest", manifest, "--json", "--jobs", "1", "--store", manifest.with_name("store")]
    return subprocess.Popen([sys.executable, "-m", "voxsieve", *command], stdout=subprocess.PIPE, text=True)


def count_recordings(manifest):
    gallery = Voxsieve(manifest.with_name("store"))
    stored_count = sum(
        gallery.collection.codec.decode(page).speakers.counts.sum()
        for page in gallery.collection.store.iter_changes({}, ["vectors"])
    )
    assert stored_count == sum(speaker.recordings for speaker in gallery.list())
    return stored_count


def test_sigkill_keeps_acknowledged_writes_and_a_second_run_finishes(manifest):
    with start_enroll_command(manifest) as process:
        for _ in range(40):
            process.stdout.readline()
        process.kill()
    assert count_recordings(manifest) >= 40
    start_enroll_command(manifest).communicate()
    assert count_recordings(manifest) == 150


def test_two_concurrent_processes_enroll_into_a_new_store(manifest):
    outputs = [
        parse_json_lines(process.communicate()[0])
        for process in [start_enroll_command(manifest), start_enroll_command(manifest)]
    ]
    assert [{event["type"] for event in events} for events in outputs] == [{"enrolled"}] * 2
    assert count_recordings(manifest) == 150


def test_a_full_disk_raises_and_keeps_the_stored_data(manifest):
    gallery = Voxsieve(manifest.with_name("store"))
    gallery.enroll("john", get_sample_path("john", 1))
    # SQLite raises SQLITE_FULL for max_page_count, as for a full disk.
    gallery.collection.unfenced_store.database.execute("PRAGMA max_page_count = 1")
    with pytest.raises(VoxsieveError, match="disk is full"):
        list(gallery.enroll_many(("many", path) for path in sorted(manifest.parent.glob("*.wav"))))
    assert get_top_speaker(gallery.search(get_sample_path("john", 2))) == "john"
    assert count_recordings(manifest) == 1


def test_a_file_size_limit_prints_one_error_line_and_keeps_the_stored_data(manifest):
    Voxsieve(store := manifest.with_name("store")).enroll("john", get_sample_path("john", 1))
    block_limit = os.stat(store / "default.sqlite").st_size // 1024  # noqa: PTH116
    command = [sys.executable, "-m", "voxsieve", "enroll", "--manifest", manifest, "--store", store, "--jobs", "1"]
    process = subprocess.run(
        ["bash", "-c", f'ulimit -f {block_limit}; "$@"', "-", *command], capture_output=True, text=True
    )
    assert (process.returncode, len(process.stderr.splitlines()), count_recordings(manifest)) == (2, 1, 1)


def test_an_evicting_or_full_redis_rejects_enrolments_but_allows_deletes(tmp_path):
    with Redis(tmp_path) as server:
        Voxsieve(server.url).enroll("john", get_sample_path("john", 1))
        server.create_client().config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        gallery = Voxsieve(server.url)
        with pytest.raises(VoxsieveError, match="noeviction"):
            gallery.enroll("cori", get_sample_path("cori", 1))
        server.create_client().config_set("maxmemory-policy", "noeviction", "maxmemory", 1)
        with pytest.raises(VoxsieveError, match="maxmemory") as raised:
            gallery.enroll("cori", get_sample_path("cori", 1))
        assert "\\x" not in str(raised.value)
        assert gallery.delete("john").erasure.recordings == 1
