from pathlib import Path

import pytest

from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.common.errors import AudioError, ManifestError
from voxsieve_engine.formats.directories import collect_rows
from voxsieve_engine.formats.manifest import ManifestRow, read_manifest

EXPECTED = [("a/1.wav", "Zoë", "s1"), ("b, c.wav", "007", "")]


def read_rows(tmp_path, content, **options):
    path = tmp_path / "manifest.tsv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_manifest(path, **options)
    return [(row.audio.data.relative_to(tmp_path).as_posix(), row.speaker, row.session) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        "path\tspeaker\tsession\na/1.wav\tZoë\ts1\nb, c.wav\t007\t\n",
        '\ufeffPath,SPEAKER,Session\r\na/1.wav,Zoë,s1\r\n"b, c.wav",007,\r\n',
        "Voices for March;;\n;;\npath; speaker; session\na/1.wav; Zoë; s1\n;;\n\nb, c.wav; 007\n;;\n",
        "sep=;\nsession;notes;speaker;path\ns1;fine;Zoe\u0308;a\\1.wav\n;;007;b, c.wav",
        'path\tspeaker\tsession\tnotes\ra/1.wav\tZoë\ts1\t"two\nlines"\rb, c.wav\t007\r',
        "# made today\npath|speaker|session\na/1.wav|Zoë|s1\npath|speaker|session\n# more\nb, c.wav|007|||\n",
    ],
)
def test_delimiters_titles_and_empty_rows_do_not_change_the_rows(tmp_path, content):
    assert read_rows(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file\twho\na.wav\tx\n", "no header line names the columns: path, speaker"),
        ("path\tspeaker\n", "lists no recordings"),
        ("path\tspeaker\na.wav\t\n", "line 2: it has no speaker"),
        ("path,speaker\nb, c.wav,x\n", "line 2: it has more cells"),
        ('path,speaker\n"a.wav,x\nb.wav,y\n', "line 2 opens a quotation"),
        ("path,speaker,Speaker\na.wav,x,y\n", "two columns named speaker"),
        ("path,speaker\na.wav,Ann\nb.wav,ann\n", "differ only in letter case"),
        ("path,speaker,channel\na.wav,x,left\n", "'left' is not a number"),
        ("path,speaker\na.wav,Zoë\n".encode("cp1252"), r"line 2 is not UTF-8 \(byte 0xEB\).*Windows-1252.*CSV UTF-8"),
        ("path,speaker,channel\na.wav,x,1.5\n", "line 2: the channel '1.5' is not a whole number"),
        ("path,speaker,channel\na.wav,x,1e999\n", "not a whole number"),
        ("path,speaker,start\na.wav,x,1:30\n", "give seconds or H:MM:SS"),
        ("path,speaker,start\na.wav,x,2024-03-01\n", "rename the column"),
        ("path;speaker;start\na.wav;x;1,234\n", "thousands or decimals"),
        ("path,speaker,start\na.wav,x,-1\n", "line 2: start must be"),
        ("path,speaker,start,end\na.wav,x,5,5\n", "line 2: end must be"),
        ("path,speaker\na.wav,x\n".encode("utf-16"), "line 1 is not UTF-8.*UTF-16"),
    ],
)
def test_an_ambiguous_manifest_names_its_cause(tmp_path, content, cause):
    with pytest.raises(ManifestError, match=cause):
        read_rows(tmp_path, content)


def test_speakers_are_optional_where_they_are_not_used(tmp_path):
    assert read_rows(tmp_path, "path\nb, c.wav\n", require_speakers=False) == [("b, c.wav", "", "")]


def test_invisible_characters_do_not_make_a_second_speaker(tmp_path):
    rows = read_rows(tmp_path, "path,speaker\u200b\na.wav,Ann Lee\nb.wav,Ann\u00a0Lee\u200e\n")
    assert [speaker for _, speaker, _ in rows] == ["Ann Lee", "Ann Lee"]


@pytest.mark.parametrize("cells", ["2;90.5;120", "2.0;90,5;1.2E+02", "2E+00;0:01:30.5;00:02:00", "2,00;+90.50;120."])
def test_numbers_are_read_as_pandas_and_spreadsheets_write_them(tmp_path, cells):
    (tmp_path / "m.csv").write_text(f"path;speaker;channel;start;end\na.wav;x;{cells}\nb.wav;y;;;\n")
    assert read_manifest(tmp_path / "m.csv") == [
        ManifestRow("a.wav#t=90.5,120", Audio(tmp_path / "a.wav", channel=2, start=90.5, end=120), "x"),
        ManifestRow("b.wav", Audio(tmp_path / "b.wav"), "y"),
    ]


def test_one_decimal_comma_settles_the_ambiguous_ones(tmp_path):
    (tmp_path / "m.csv").write_text("path;speaker;start;end\na.wav;x;7,125;20,5\n")
    assert read_manifest(tmp_path / "m.csv")[0].audio.time_range == (7.125, 20.5)


def write_data_directory(directory, **files):
    for name, content in ({"wav_scp": "r1 /audio/a b.wav\r\nr2\tc.flac\n\n"} | files).items():
        (directory / name.replace("_", ".")).write_text(content)


def test_a_kaldi_data_directory_is_a_manifest(tmp_path):
    write_data_directory(tmp_path, utt2spk="r2 bo\nr1 007\n")
    expected = [
        ManifestRow("r1", Audio(Path("/audio/a b.wav")), "007"),
        ManifestRow("r2", Audio(tmp_path / "c.flac"), "bo"),
    ]
    assert read_manifest(tmp_path) == read_manifest(tmp_path / "wav.scp") == collect_rows([str(tmp_path)]) == expected


def test_kaldi_segments_are_time_ranges_with_the_recording_as_session(tmp_path):
    write_data_directory(tmp_path, segments="u1 r2 0.5 2\nu2 r2 3 -1 1\n", utt2spk="u1 ann\nu2 bo\n")
    assert read_manifest(tmp_path) == [
        ManifestRow("u1", Audio(tmp_path / "c.flac", start=0.5, end=2), "ann", "r2"),
        ManifestRow("u2", Audio(tmp_path / "c.flac", channel=2, start=3), "bo", "r2"),
    ]


def test_a_kaldi_command_is_the_error_of_its_row_and_is_not_run(tmp_path):
    wav_scp = f"r1 touch {tmp_path}/ran |\nr2 wav.ark:12\n"
    write_data_directory(tmp_path, wav_scp=wav_scp, segments="u1 r1 0 1\nu2 r2 0 1\nu3 r3 0 1\n")
    causes = ["never run; list the audio file's path", "wav-copy", "does not list the recording 'r3'"]
    for row, cause in zip(read_manifest(tmp_path, require_speakers=False), causes, strict=True):
        with pytest.raises(AudioError, match=cause):
            row.audio.open()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "utt2spk: No such file"),
        ({"utt2spk": "r1 ann\n"}, "speaker of 'r2'"),
        ({"utt2spk": "r1 ann\nr1 bo\n"}, "line 2 gives the key 'r1' a second value"),
        ({"utt2spk": "r1\n"}, "line 1 has the key 'r1' and no value"),
        ({"utt2spk": "r1 a b\n"}, "more than two fields"),
        ({"segments": "u1 r1 0\n"}, "not RECORDING START END"),
        ({"segments": "u1 r1 2 nan\n"}, "'u1': end must be"),
    ],
)
def test_an_inconsistent_kaldi_data_directory_names_its_cause(tmp_path, files, cause):
    write_data_directory(tmp_path, **files)
    with pytest.raises(ManifestError, match=cause):
        read_manifest(tmp_path)
