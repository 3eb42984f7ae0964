import hashlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import VOICES, encode_wav, get_sample_path, read_waveform
from voxsieve_engine.audio.decode import Audio, decode_whole
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.audio.warnings import WarningLog
from voxsieve_engine.common.errors import AudioError
from voxsieve_engine.extraction import segments
from voxsieve_engine.extraction.batch import extract_recordings
from voxsieve_engine.extraction.parallel import extract_batches
from voxsieve_engine.extraction.segments import SegmentReader

NOISE = np.random.default_rng(0).uniform(-1, 1, 170 * RATE).astype("f")
NOISE_AUDIO = Audio(encode_wav(NOISE, subtype="FLOAT"))


@given(st.lists(st.tuples(st.integers(0, len(NOISE) - 1), st.integers(1, 70 * RATE)), min_size=1, max_size=4))
def test_ranges_in_any_order_equal_slices_of_the_samples(ranges):
    reader = SegmentReader()
    for start, length in ranges:
        end = start + length if start + length <= len(NOISE) else None
        audio = replace(NOISE_AUDIO, start=start / RATE, end=end and end / RATE)
        assert np.array_equal(np.concatenate(list(reader.decode(audio)))[:, 0], NOISE[start:end])
    assert np.array_equal(decode_whole(audio)[:, 0], NOISE[start:end])


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [(170, None, "start is 170 s"), (169, 171, "end is 171 s, but the recording lasts 170.00 s"), (2, 1, "end must")],
)
def test_a_range_outside_the_recording_is_an_error(start, end, cause):
    with pytest.raises(AudioError, match=cause):
        decode_whole(replace(NOISE_AUDIO, start=start, end=end))


def test_a_rounded_end_is_accepted():
    assert len(decode_whole(replace(NOISE_AUDIO, start=169, end=170.2))) == RATE


def test_every_range_of_an_unreadable_file_gets_its_error(model):
    extractions = extract_recordings(model, [Audio(b"", start=start) for start in (1, 2)])
    assert [str(extraction.error) for extraction in extractions] == ["the file is empty"] * 2


def test_a_range_gets_only_the_warnings_that_concern_it():
    file_log, range_log = WarningLog(), WarningLog()
    for start in (1, 11, 21):
        file_log.add_damage(start, start + 1)
    file_log.set_truncation(30)
    range_log.copy_range(file_log, 10, 20)
    assert [(warning.start, warning.end) for warning in range_log.get_warnings()] == [(11, 12)]


def test_the_digest_covers_the_range_and_is_unchanged_without_one():
    ranges = [(0, None), (0, 1), (1, None), (1, 2)]
    digests = [Audio(b"x", start=start, end=end).hash_content().compute_digest(None) for start, end in ranges]
    assert len(set(digests)) == len(ranges)
    assert digests[0] == int.from_bytes(hashlib.sha256(b"xNone").digest()[:8])


def test_segments_give_the_voiceprints_of_cut_files_from_one_pass(model, tmp_path, monkeypatch):
    samples = np.concatenate(
        [read_waveform(get_sample_path(voice, number)) for voice in VOICES for number in (1, 2, 3)]
    )
    (path := tmp_path / "long.wav").write_bytes(encode_wav(samples, subtype="FLOAT"))
    starts = np.random.default_rng(0).permutation(2 * np.arange(40)).tolist()
    cut_files = [Audio(encode_wav(samples[start * RATE : (start + 3) * RATE], subtype="FLOAT")) for start in starts[:5]]
    expected = extract_recordings(model, cut_files)
    decoded_audios, decode = [], segments.decode
    monkeypatch.setattr(segments, "decode", lambda audio, log: decoded_audios.append(audio) or decode(audio, log))
    audios = [Audio(path, start=start, end=start + 3) for start in starts]
    (extractions,) = extract_batches(model, audios, kernel=False, jobs=1)
    assert decoded_audios == [Audio(path)]
    for audio, actual, reference in zip(audios, extractions, expected, strict=False):
        np.testing.assert_allclose(actual.voiceprints.embeddings, reference.voiceprints.embeddings, atol=1e-3)
        assert actual.digest == audio.hash_content().compute_digest(None)
