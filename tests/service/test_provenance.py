"""Stored recordings keep their location, content hash, channel and spans."""

import hashlib
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import encode_wav, get_sample_path, read_waveform, stack_channels
from voxsieve import Voxsieve, VoxsieveError
from voxsieve.schema.uris import sanitize_uri


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_provenance_survives_a_backup_between_stores(cli, location, collection_name, tmp_path, monkeypatch):
    path = tmp_path / os.fsdecode(b"call #1 \xff.wav")
    path.write_bytes(
        encode_wav(stack_channels(read_waveform(get_sample_path("cori", 1)), read_waveform(get_sample_path("john", 1))))
    )
    monkeypatch.chdir(tmp_path)
    assert cli("enroll", "--speaker", "john", path.name, "--channel", 2)[0] == 0
    cli("export", "backup.zip")
    cli("import", "backup.zip", "--store", location, "--collection", collection_name)
    (source,) = Voxsieve(location, collection=collection_name).list_sources("john")
    assert (Path.from_uri(source.uri), source.sha256, source.channel) == (path, compute_sha256(path), 2)


def test_enrolling_a_recording_again_updates_its_location(tmp_path):
    gallery, path = Voxsieve(tmp_path), get_sample_path("john", 1)
    gallery.enroll("john", path.read_bytes())
    assert [(source.uri, source.sha256) for source in gallery.list_sources("john")] == [(None, compute_sha256(path))]
    for source in (path, path.read_bytes()):
        assert gallery.enroll("john", source).recordings == 1
        assert [source.uri for source in gallery.list_sources("john")] == [path.as_uri()]


def test_a_speaker_named_from_the_archive_has_spans(tmp_path):
    gallery, paths = Voxsieve(tmp_path), [get_sample_path("john", recording_number) for recording_number in (1, 2)]
    list(gallery.archive.ingest_many((path.name, path) for path in paths))
    gallery.archive.name(gallery.archive.discover()[0].group, "john")
    stored = {
        (Path.from_uri(source.uri).name, *span) for source in gallery.list_sources("john") for span in source.spans
    }
    assert stored == {
        (appearance.recording, appearance.start, appearance.end)
        for appearance in gallery.archive.find(speaker="john").appearances
    }


def test_a_call_has_provenance_only_if_it_came_from_a_file(tmp_path):
    gallery, path = Voxsieve(tmp_path), get_sample_path("john", 1)
    list(gallery.listen(iter([get_sample_path("john", 2).read_bytes()]), enroll="john"))
    list(gallery.listen(path, enroll="john"))
    assert gallery.list()[0].recordings == 2
    assert [(source.uri, source.sha256) for source in gallery.list_sources("john")] == [
        (path.as_uri(), compute_sha256(path))
    ]


def test_one_source_uri_for_several_files_is_rejected(cli):
    for command in (["enroll", "--speaker", "john"], ["ingest"]):
        status, _, errors = cli(
            *command, get_sample_path("john", 1), get_sample_path("john", 2), "--source-uri", "s3://calls/1.opus"
        )
        assert (status, "one recording" in errors) == (2, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://key:secret@example.test:8443/a.wav;s=1?Signature=x#t", "https://example.test:8443/a.wav"),
        ("s3://bucket/ann@example.test/1.wav", "s3://bucket/ann@example.test/1.wav"),
        ("/calls/why?#1.wav", "file:///calls/why%3F%231.wav"),
        ("file:///calls/a%20b.wav", "file:///calls/a%20b.wav"),
    ],
)
def test_uris_are_sanitized(text, expected):
    assert sanitize_uri(text) == sanitize_uri(expected) == expected


@pytest.mark.parametrize("text", ["calls/a.wav", "sip:ann:secret@example.test", "https://[secret", ""])
def test_an_invalid_uri_is_rejected_without_being_quoted(text):
    with pytest.raises(VoxsieveError, match="source URI") as raised:
        sanitize_uri(text)
    assert "secret" not in str(raised.value)


@given(st.text("/?#@:;%12", max_size=4), st.text("/?#@:;%12", max_size=4))
def test_no_password_is_stored_with_any_punctuation(prefix, suffix):
    try:
        result = sanitize_uri(f"https://user:{prefix}secret{suffix}@example.test/a.wav?token=secret")
    except VoxsieveError as error:
        result = str(error)
    assert "secret" not in result
