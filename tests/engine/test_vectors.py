import contextlib
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxsieve_engine.common.errors import VoxsieveError
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.formats import vectors as vector_files
from voxsieve_engine.formats.table import EmbeddingTable
from voxsieve_engine.formats.vectors import RejectedRow, Vectors, find_invalid_rows
from voxsieve_engine.scoring.scorer import Scorer

EMBEDDINGS = np.random.default_rng(0).standard_normal((3, 4)).astype("f")
NAMES = ["a-1", "zoë", "b-1"]


def encode_binary(type_token, values):
    sizes = b"".join(b"\4" + struct.pack("<i", size) for size in values.shape)
    return b"\0B" + type_token + b" " + sizes + values.astype("<f8" if b"D" in type_token else "<f4").tobytes()


def encode_text_matrix(rows):
    return (" [" + "".join("\n  " + " ".join(map(str, row)) + " " for row in rows) + "]\n").encode()


ENCODERS = {
    "float vector": lambda vector: encode_binary(b"FV", vector),
    "double vector": lambda vector: encode_binary(b"DV", vector),
    "float matrix": lambda vector: encode_binary(b"FM", vector[None]),
    "double matrix": lambda vector: encode_binary(b"DM", vector[None]),
    "text vector": lambda vector: f" [ {' '.join(map(str, vector))} ]\r\n".encode(),
    "text matrix": lambda vector: encode_text_matrix([vector]),
}


def write_ark(path, objects):
    """Return the lines of its .scp file."""
    data, lines = b"", []
    for name, encoded in zip(NAMES, objects, strict=False):
        data += f"{name} ".encode()
        lines.append(f"{name} {path.name}:{len(data)}\n")
        data += encoded
    path.write_bytes(data)
    return lines


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_an_ark_and_its_scp_give_the_written_vectors(tmp_path, encode):
    lines = write_ark(tmp_path / "x.ark", map(encode, EMBEDDINGS))
    (tmp_path / "x.scp").write_text("".join(reversed(lines)))
    for name, step in (("x.ark", 1), ("x.scp", -1)):
        vectors = Vectors.read(tmp_path / name)
        assert (vectors.names[::step], vectors.speakers[::step], vectors.rejected) == (NAMES, NAMES, [])
        np.testing.assert_array_equal(vectors.voiceprints.embeddings[::step], EMBEDDINGS, strict=True)


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([encode_binary(b"FM", EMBEDDINGS)], "'a-1' is a 3×4 matrix"),
        ([encode_text_matrix(EMBEDDINGS)], "'a-1' is a 3×4 matrix"),
        ([b"\0BCM2 " + bytes(40)], r"compressed matrix \(CM2\)"),
        ([b"PKL\x80\x04N."], "no complete Kaldi vector"),
        ([encode_binary(b"FV", EMBEDDINGS[0])[:-1]], "truncated"),
        ([b"[ 1 2 ]\nb-1"], "truncated"),
        ([b"[ 1 2 ]\n", b"[ 1 2 3 ]\n"], r"'zoë' has the shape \(3,\), not \(2,\)"),
        ([], "empty"),
    ],
)
def test_an_ark_without_one_vector_for_each_key_is_refused(tmp_path, objects, cause):
    write_ark(tmp_path / "x.ark", objects)
    with pytest.raises(VoxsieveError, match=f"x.ark.*{cause}"):
        Vectors.read(tmp_path / "x.ark")


def test_a_command_or_missing_archive_in_an_scp_rejects_only_its_row(tmp_path):
    lines = write_ark(tmp_path / "x.ark", map(ENCODERS["float vector"], EMBEDDINGS))
    command = f"piped touch {tmp_path}/ran |\n"
    (tmp_path / "x.scp").write_text("".join([command, lines[0], "lost absent.ark:4\n", *lines[1:]]))
    vectors = Vectors.read(tmp_path / "x.scp")
    np.testing.assert_array_equal(vectors.voiceprints.embeddings, EMBEDDINGS)
    assert [(row.name, row.reason[:22]) for row in vectors.rejected] == [
        ("piped", "the entry is a command"),
        ("lost", "cannot open absent.ark"),
    ]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("value", "seconds", "cause"),
    [
        (np.nan, 0, "holds NaN"),
        (-np.inf, 5, "infinite"),
        (0, 5, "all zero"),
        (1e300, 5, "norm is inf"),
        (1e30, 5, "norm is 2e+30"),
        (1e-60, 5, "norm is 2e-60"),
        *((1, seconds, f"seconds is {seconds:g}") for seconds in (np.inf, np.nan, 0, -1, 1e300)),
    ],
)
def test_an_invalid_row_is_listed_with_its_reason(tmp_path, value, seconds, cause):
    embeddings = EMBEDDINGS.astype("d")
    embeddings[1] = value
    np.savez(tmp_path / "x.npz", embeddings=embeddings, paths=NAMES, speakers=list("xyz"), seconds=[1, seconds, 3])
    vectors, reasons = Vectors.read(tmp_path / "x.npz"), find_invalid_rows(embeddings, np.array([1, seconds, 3]))
    assert cause in reasons[1]
    assert vectors.rejected == [RejectedRow("zoë", "y", reasons[1])]
    assert (vectors.speakers, vectors.voiceprints.seconds.tolist()) == (["x", "z"], [1, 3])
    np.testing.assert_array_equal(vectors.voiceprints.embeddings, EMBEDDINGS[::2])


@pytest.mark.parametrize("norm", [vector_files.MIN_NORM, vector_files.MAX_NORM])
@pytest.mark.parametrize("seconds", [vector_files.MIN_SECONDS, vector_files.MAX_SECONDS])
def test_rows_at_the_limits_have_finite_scores(model, norm, seconds):
    embeddings = np.random.default_rng(0).standard_normal((4, model.dim)).astype("f")
    embeddings *= norm / np.linalg.norm(embeddings, axis=1, keepdims=True)
    voiceprints = Voiceprints.from_embeddings(embeddings, seconds, np.arange(4) < 2)
    scorer = Scorer(model.backend, model.backend.scoring)
    with np.errstate(over="raise", invalid="raise"):
        scores = scorer.build_query_rows(voiceprints) @ scorer.build_speaker_rows(voiceprints, np.array([1, 3])).T
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(
    "arrays",
    [
        {"embeddings": EMBEDDINGS[:, None], "speakers": NAMES},
        {"embeddings": EMBEDDINGS, "speakers": [name.encode() for name in NAMES], "seconds": 3},
        dict(zip(NAMES, EMBEDDINGS[:, None], strict=True)),
    ],
)
def test_npz_layouts_give_the_same_vectors(tmp_path, arrays):
    np.savez(tmp_path / "x.npz", **arrays)
    vectors = Vectors.read(tmp_path / "x.npz")
    assert vectors.speakers == NAMES
    np.testing.assert_array_equal(vectors.voiceprints.embeddings, EMBEDDINGS)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"embeddings": EMBEDDINGS, "speakers": [*NAMES, "extra"]}, r"speakers has the shape \(4,\)"),
        ({"embeddings": EMBEDDINGS, "seconds": [1, 2]}, "seconds must hold"),
        ({"embeddings": EMBEDDINGS * 1j}, "complex64"),
        ({"embeddings": EMBEDDINGS, "speakers": np.array(NAMES, object)}, "Object arrays"),
        ({"frames": EMBEDDINGS}, r"'frames' has the shape \(3, 4\)"),
    ],
)
def test_an_inconsistent_npz_is_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(VoxsieveError, match=cause):
        Vectors.read(tmp_path / "x.npz")


@pytest.mark.parametrize("name", ["x.npz", "x.ark"])
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_without_a_traceback(tmp_path_factory, name, data):
    directory = tmp_path_factory.mktemp("damaged")
    np.savez_compressed(directory / "x.npz", embeddings=EMBEDDINGS, speakers=NAMES)
    write_ark(directory / "x.ark", map(ENCODERS["float matrix"], EMBEDDINGS))
    content = bytearray((directory / name).read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    (directory / name).write_bytes(content)
    with contextlib.suppress(VoxsieveError):
        voiceprints = Vectors.read(directory / name).voiceprints
        assert np.isfinite(voiceprints.embeddings).all()


def test_scores_are_written_without_holding_the_matrix(tmp_path, model):
    usable = np.arange(4000) % 1000 != 7
    embeddings = np.random.default_rng(0).standard_normal((usable.sum(), model.dim)).astype("f")
    table = EmbeddingTable(model.fingerprint, Voiceprints.from_embeddings(embeddings, 5), usable, {})
    scorer = Scorer(model.backend, model.backend.scoring)
    tracemalloc.start()
    table.save_scores(tmp_path / "scores.npy", scorer)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    scores = np.load(tmp_path / "scores.npy")
    assert peak_bytes < scores.nbytes / 2
    assert (np.isnan(scores[0]) == ~usable).all()
    np.testing.assert_allclose(scores[::9], table.score_all_pairs(scorer)[::9], atol=1e-3)
