"""Recordings as users really bring them, and inputs that hold no usable speech."""

import os
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.samples import VOICES, encode_wav, get_sample_path, get_top_speaker, read_waveform
from tests.support.servers.processes import UnavailableError
from voxsieve import Voxsieve
from voxsieve_engine.audio import containers, tracks
from voxsieve_engine.audio.decode import Audio, decode, decode_whole
from voxsieve_engine.audio.streams import decode_chunks
from voxsieve_engine.audio.warnings import MAX_WARNING_COUNT, WarningLog
from voxsieve_engine.common.errors import AudioError
from voxsieve_engine.training.augmentation import simulate_telephone

# What follows `ffmpeg -i SOURCE`.
FORMS = {
    "plain.wav": "-ar 16000",
    "44100-24bit.wav": "-ar 44100 -c:a pcm_s24le",
    "48000-stereo-float.wav": "-ar 48000 -ac 2 -c:a pcm_f32le",
    "11025-8bit.wav": "-ar 11025 -c:a pcm_u8",
    "8000-mulaw.wav": "-ar 8000 -c:a pcm_mulaw",
    "8000-alaw.wav": "-ar 8000 -c:a pcm_alaw",
    "rf64.wav": "-ar 16000 -rf64 always",
    "right-channel-only.wav": "-ar 16000 -af pan=stereo|c1=c0",
    "opposite-phase.wav": "-ar 16000 -af pan=stereo|c0=c0|c1=-1*c0",
    "surround.flac": "-ar 48000 -af pan=5.1|FC=c0",
    "quiet.wav": "-ar 16000 -af volume=-26dB",
    "dc-offset.wav": "-ar 16000 -af volume=0.5,dcshift=0.3",
    "minute-of-silence-first.flac": "-ar 16000 -af adelay=60000",
    "voice-memo.m4a": "-ar 44100",
    "browser.webm": "-c:a libopus",
    "podcast.mp3": "-ar 44100 -ac 2",
    "big-endian.aiff": "-ar 22050",
    "mp3-named-as.wav": "-ar 44100 -ac 2 -f mp3",
    "Zoë: call #1 (50%).WAV": "-ar 16000 -f wav",
    "streamed-without-length.wav": "-ar 16000 -f wav -seekable 0",
    "video.mp4": "-f lavfi -i color=s=64x64:d=1 -c:v mpeg4 -ar 44100",
    "cover-art.mp3": "-f lavfi -i color=s=64x64:d=0.04 -map 0 -map 1 -c:v mjpeg -ar 44100",
    "headerless.ulaw": "-ar 8000 -f mulaw",
    "headerless.al": "-ar 8000 -f alaw",
    "headerless.sln16": "-ar 16000 -f s16le",
    "adpcm.wav": "-ar 16000 -c:a adpcm_ima_wav",
}
ARCHIVE_FORMS = {
    "broadcast.mxf": "-f lavfi -i color=s=64x64:d=4:r=25 -t 4 -ar 48000 -c:v mpeg2video",
    "camcorder.dv": "-f lavfi -i color=s=720x576:d=3:r=25 -t 3 -ar 48000 -ac 2 -pix_fmt yuv420p",
    "radio.rm": "-ar 44100 -c:a ac3",
    "television.wtv": "-ar 48000",
    "asterisk.gsm": "-ar 8000",
    "asterisk.g722": "-ar 16000",
}
SOUNDS = {
    "digital-silence": "anullsrc=cl=mono",
    "hiss": "anoisesrc=c=white:a=0.1:seed=1",
    "rumble": "anoisesrc=c=brown:a=0.3:seed=1",
    "mains-hum": "aevalsrc=0.2*sin(2*PI*100*t)+0.1*sin(2*PI*200*t)+0.05*sin(2*PI*300*t)",
    "ringing": "aevalsrc='0.2*(sin(2*PI*440*t)+sin(2*PI*480*t))*lt(mod(t,3),2)'",
    "keypad": "aevalsrc='0.2*(sin(2*PI*770*t)+sin(2*PI*1336*t))*lt(mod(t,0.3),0.15)'",
}
SHORTEN_HEADER = (
    b"NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i 8000\nsample_n_bytes -i 1\nsample_count -i 8000\n"
    b"sample_coding -s27 ulaw,embedded-shorten-v2.00\nend_head\n"
)
HOLD_MUSIC = Path("/usr/share/asterisk/moh")


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    with Voxsieve(tmp_path_factory.mktemp("store")) as gallery:
        list(gallery.enroll_many((voice, get_sample_path(voice, number)) for voice in VOICES for number in (1, 2)))
        yield gallery


def collect_warnings(data):
    warning_log = WarningLog()
    list(decode(Audio(data), warning_log))
    return warning_log.get_warnings()


@pytest.mark.parametrize("name", FORMS)
def test_every_form_finds_the_same_speaker(gallery, ffmpeg, tmp_path, name):
    for voice in VOICES[:3]:
        ffmpeg("-i", get_sample_path(voice, 3), *FORMS[name].split(), tmp_path / name)
        result = gallery.search(tmp_path / name)
        assert (get_top_speaker(result), result.channels) == (voice, None)
    assert collect_warnings(tmp_path / name) == ()


@pytest.mark.parametrize("name", ARCHIVE_FORMS)
def test_archive_formats_find_the_same_speaker(gallery, ffmpeg, tmp_path, name):
    ffmpeg("-i", get_sample_path("john", 3), *ARCHIVE_FORMS[name].split(), tmp_path / name)
    assert get_top_speaker(gallery.search(tmp_path / name)) == "john"
    assert collect_warnings(tmp_path / name) == ()


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW"])
def test_sphere_finds_the_same_speaker(gallery, tmp_path, subtype):
    soundfile.write(tmp_path / "call.sph", read_waveform(get_sample_path("john", 3)), 16000, subtype, format="NIST")
    assert get_top_speaker(gallery.search(tmp_path / "call.sph")) == "john"


@pytest.mark.parametrize("extension", ["wav", "aiff", "flac", "mp3", "m4a", "ogg", "mka"])
def test_tags_that_are_not_utf8_do_not_affect_decoding(ffmpeg, tmp_path, extension):
    latin1_text = os.fsdecode("Zoë Müller".encode("latin-1"))
    tags = ["-metadata", f"title={latin1_text}", "-metadata:s:a", f"{latin1_text}={latin1_text}"]
    tagged_path, untagged_path = tmp_path / f"tagged.{extension}", tmp_path / f"untagged.{extension}"
    ffmpeg("-i", get_sample_path("john", 3), *tags, tagged_path)
    ffmpeg("-i", get_sample_path("john", 3), untagged_path)
    assert b"Zo\xeb M\xfcller" in tagged_path.read_bytes()
    expected = decode_whole(Audio(untagged_path))
    np.testing.assert_array_equal(decode_whole(Audio(tagged_path)), expected)
    if extension == "wav":
        streamed = np.concatenate(list(decode_chunks([tagged_path.read_bytes()], None)))
        np.testing.assert_allclose(streamed, expected, atol=1e-5)


def test_amr_finds_the_same_speaker(gallery):
    assert get_top_speaker(gallery.search(Path(__file__).with_name("john.amr"))) == "john"


def test_headerless_audio_needs_its_encoding(gallery, tmp_path):
    (tmp_path / "call.raw").write_bytes((read_waveform(get_sample_path("john", 3)) * 32767).astype("<i2").tobytes())
    assert "encoding" in gallery.search(tmp_path / "call.raw").reason
    assert "CODEC/RATE" in gallery.search(tmp_path / "call.raw", encoding="s16le").reason
    files = [tmp_path / "call.raw", get_sample_path("cori", 3)]
    assert list(map(get_top_speaker, gallery.search_many(files, encoding="s16le/16000"))) == ["john", "cori"]


@pytest.mark.parametrize("name", [*SOUNDS, "one-syllable"])
def test_sounds_without_speech_are_neither_matched_nor_enrolled(gallery, ffmpeg, tmp_path, name):
    source = (
        ["-f", "lavfi", "-i", SOUNDS[name], "-t", 12]
        if name in SOUNDS
        else ["-i", get_sample_path("john", 1), "-t", 0.2]
    )
    ffmpeg(*source, "-ar", 16000, tmp_path / "sound.wav")
    assert gallery.search(tmp_path / "sound.wav").outcome == "insufficient_speech"
    assert gallery.enroll("nobody", tmp_path / "sound.wav").code == "insufficient_speech"


def test_hold_music_is_not_speech(gallery):
    if not (music_paths := sorted(HOLD_MUSIC.glob("*.wav"))):
        raise UnavailableError("Debian's asterisk-moh-opsound-wav is not installed")
    telephone_copies = [
        encode_wav(simulate_telephone(read_waveform(track), np.random.default_rng(0))) for track in music_paths
    ]
    assert {result.outcome for result in gallery.search_many([*music_paths, *telephone_copies])} == {
        "insufficient_speech"
    }
    music_then_speech = np.concatenate(
        [read_waveform(music_paths[0])[:400_000], read_waveform(get_sample_path("john", 3))]
    )
    assert get_top_speaker(gallery.search(encode_wav(music_then_speech))) == "john"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>404 Not Found</html>\n", "text"),
        (encode_wav(np.zeros(100))[:30], "header is cut short"),
        (encode_wav(np.zeros(0)), "no samples"),
        (encode_wav(np.full(8000, np.nan), subtype="FLOAT"), "not a number"),
        (encode_wav(np.zeros(100), 1), "sample rate is 1 Hz"),
        (encode_wav(np.zeros((100, 65))), "65 channels"),
        (b"1\n00:00:01,000 --> 00:00:02,000\nA subtitle\n\n", "text"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "image"),
        (np.random.default_rng(0).bytes(20_000), "not a known audio format"),
        (b"\xd5" * 20_000, "not a known audio format"),  # A-law silence, which is also valid GSM.
        (SHORTEN_HEADER.ljust(1024) + b"ajkg\2" + bytes(range(200)), "sph2pipe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_names_its_cause(gallery, content, cause):
    result = gallery.search(content)
    assert result.outcome == "rejected"
    assert cause in result.reason


def test_a_video_without_sound_names_its_cause(gallery, ffmpeg, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "color=s=64x64:d=1", "-c:v", "mpeg4", tmp_path / "video.mp4")
    assert "no audio track" in gallery.search(tmp_path / "video.mp4").reason


def test_a_truncated_wav_finds_the_same_speaker(gallery):
    assert get_top_speaker(gallery.search(encode_wav(read_waveform(get_sample_path("john", 3)))[:200_001])) == "john"


@pytest.mark.parametrize("disabled_guard", [None, "demuxer_list"])
def test_no_file_can_make_the_decoder_open_another(gallery, tmp_path, monkeypatch, disabled_guard):
    if disabled_guard:  # The protocol guard must hold alone, for a demuxer that a later FFmpeg adds.
        monkeypatch.setattr(containers, "_list_allowed_demuxers", lambda: "concat,hls,sdp,wav")
    monkeypatch.chdir(tmp_path)
    Path("other.wav").write_bytes(encode_wav(read_waveform(get_sample_path("john", 3))))
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.wav"
        playlists = {"concat.wav": "ffconcat version 1.0\nfile 'other.wav'\n"} | {
            f"{name}.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{target}\n#EXT-X-ENDLIST\n"
            for name, target in {"remote": url, "local": tmp_path / "other.wav"}.items()
        }
        for name, content in playlists.items():
            Path(name).write_text(content)
            assert [result.outcome for result in gallery.search_many([name, content.encode()])] == ["rejected"] * 2
            with pytest.raises(AudioError, match="playlist"):
                list(decode_chunks([content.encode()], None))
        assert "No such file" in gallery.search(url).reason
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_small_file_that_expands_to_hours_is_refused_after_minutes_of_it(ffmpeg, monkeypatch):
    options = ["-t", 5 * 3600, "-frame_size", 65535, "-compression_level", 0, "-f", "flac", "-"]
    bomb = ffmpeg("-f", "lavfi", "-i", "anullsrc=r=8000:cl=mono:n=65535", *options, stdout=subprocess.PIPE).stdout
    assert len(bomb) < 100_000
    decoded, convert_frames = [], tracks.convert_frames
    monkeypatch.setattr(tracks, "convert_frames", lambda frames: decoded.extend(frames) or convert_frames(frames))
    with pytest.raises(AudioError, match="longer than the limit of 4 hours"):
        decode_whole(Audio(bomb))
    assert 0 < sum(frame.samples for frame in decoded) < 300 * 8000


@pytest.mark.parametrize("name", ["plain.wav", "podcast.mp3", "browser.webm", "voice-memo.m4a", "surround.flac"])
def test_damaged_bytes_keep_the_duration_or_are_reported(ffmpeg, tmp_path, name):
    ffmpeg("-i", get_sample_path("john", 3), "-t", 3, *FORMS[name].split(), tmp_path / name)
    original = (tmp_path / name).read_bytes()
    rng, intact_count = np.random.default_rng(0), 0
    for trial in range(40):
        damages_header = trial % 4 == 0
        data = np.frombuffer(original, np.uint8).copy()
        low, high = (0, 100) if damages_header else (len(data) // 4, len(data) * 3 // 4)
        data[rng.integers(low, high, size=6)] = rng.integers(256, size=6)
        try:
            samples = decode_whole(Audio(data.tobytes(), max_hours=0.05))
        except AudioError:
            assert damages_header
            continue
        warnings = collect_warnings(data.tobytes())
        assert np.isfinite(samples).all()
        assert len(warnings) <= MAX_WARNING_COUNT
        if not damages_header:
            is_intact = abs(len(samples) / 16_000 - 3) < 0.3
            assert is_intact or warnings
            intact_count += is_intact
    assert intact_count >= 24
