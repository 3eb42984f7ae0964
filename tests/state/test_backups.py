import numpy as np
import pytest
from msgspec.structs import replace

from tests.state.vector_collections import (
    add_recordings,
    create_collection,
    erase_speakers,
    read_speakers,
    restore_backup,
)
from voxsieve import VoxsieveError
from voxsieve.state.backup import write_backup


def set_watchlists(collection, **rates):
    collection.update(lambda settings: replace(settings, watchlists=rates))


def test_a_new_collection_takes_the_backups_tombstones(location, collection_name, tmp_path):
    source = create_collection(tmp_path, speaker_count=3)
    erase_speakers(source, ["speaker 00000", "speaker 00001"], timestamp=1234)
    add_recordings(source, ["speaker 00001"])
    assert write_backup(source, tmp_path / "backup.zip") == 2
    target, _ = restore_backup(tmp_path / "backup.zip", location, collection_name)
    keys = [target.hash_speaker_name(f"speaker {index:05}") for index in range(3)]
    assert (target.store.read_tombstones(keys), read_speakers(target)) == ([1234, 1234, 0], read_speakers(source))


def test_an_existing_collection_gets_its_keys_and_type_and_the_stricter_rates(tmp_path):
    source, target = create_collection(tmp_path, "source"), create_collection(tmp_path, "target")
    source.update(lambda settings: replace(settings, embedding_type="float32"))
    for seed in range(2):
        add_recordings(source, ["ann", "bo"], seed)
    set_watchlists(source, strict=0.0001, lenient=0.1, new=0.05)
    set_watchlists(target, strict=0.01, lenient=0.01)
    write_backup(source, tmp_path / "backup.zip")
    target, backup = restore_backup(tmp_path / "backup.zip", tmp_path, "target")
    assert target.settings.watchlists == {"strict": 0.0001, "lenient": 0.01, "new": 0.05}
    assert backup.tightened_watchlists == {"strict": 0.0001}
    assert source.hash_speaker_name("bo") != target.hash_speaker_name("bo")
    expected, actual = (
        c.codec.decode(c.store.read_entries([c.hash_speaker_name("bo")], ["vectors"])) for c in (source, target)
    )
    assert actual.digests.tolist() == expected.digests.tolist()
    np.testing.assert_allclose(
        actual.speakers.voiceprints.embeddings, expected.speakers.voiceprints.embeddings, atol=1e-4
    )


def test_a_recreated_collection_does_not_replace_a_larger_backup(tmp_path):
    collection, path = create_collection(tmp_path, speaker_count=3), tmp_path / "backup.zip"
    write_backup(collection, path)
    erase_speakers(collection, ["speaker 00000"])
    assert write_backup(collection, path) == 2
    data = path.read_bytes()
    with pytest.raises(VoxsieveError, match="another collection, with 2 speakers where this one has 1"):
        write_backup(create_collection(tmp_path / "recreated", speaker_count=1), path)
    assert path.read_bytes() == data
