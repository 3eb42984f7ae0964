"""An ONNX file is read correctly or refused, and what version 0.1.0 stored still opens."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.networks import build_classifier, edit_network
from tests.support.samples import get_sample_path
from voxsieve import Voxsieve
from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.extraction.batch import extract_recordings
from voxsieve_engine.models.catalog import open_model
from voxsieve_engine.models.model import Model


@pytest.fixture
def open_network(tmp_path):
    def save_and_open(network, prefix="", suffix=""):
        (tmp_path / "model.onnx").write_bytes(network.SerializeToString())
        return open_model(f"{prefix}{tmp_path / 'model.onnx'}{suffix}")

    return save_and_open


def embed_sample(model):
    (extraction,) = extract_recordings(model, [Audio(get_sample_path("john", 2))])
    assert extraction.error is None
    return extraction.voiceprints.embeddings


def append_node(operator, inputs=("embs",), output_type=TensorProto.FLOAT, **attributes):
    node = helper.make_node(operator, inputs, ["result"], **attributes)
    return edit_network(nodes=[node], outputs=["result"], output_type=output_type)


def replace_inputs(*inputs):
    """A network whose output is its first input. Each input is (element type, shape)."""
    graph = helper.make_graph(
        [helper.make_node("Identity", ["input0"], ["embs"])],
        "identity",
        [helper.make_tensor_value_info(f"input{index}", *signature) for index, signature in enumerate(inputs)],
        [helper.make_tensor_value_info("embs", inputs[0][0], None)],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


@pytest.mark.parametrize(
    ("outputs", "suffix"),
    [
        (["embs", "logits"], ""),
        (["logits", "embs"], ""),
        (["embedding", "logits", "other"], ""),
        (["first", "logits"], "#first"),
    ],
)
def test_the_embedding_is_selected_among_several_outputs(open_network, outputs, suffix):
    stored = Model.from_bytes(open_network(build_classifier(outputs), suffix=suffix).to_bytes())
    np.testing.assert_array_equal(embed_sample(stored), embed_sample(open_network(edit_network())))


@pytest.mark.parametrize(
    ("outputs", "suffix", "cause"),
    [
        (["first", "second"], "", "which of the outputs first, second is the embedding; append #OUTPUT"),
        (["embs", "embedding"], "", "which of the outputs"),
        (["logits"], "", "the only output, logits, is a classifier's"),
        (["embs", "logits"], "#typo", "no output 'typo'; its outputs are embs, logits"),
    ],
)
def test_an_output_is_never_guessed(open_network, outputs, suffix, cause):
    with pytest.raises(ModelError, match=cause):
        open_network(build_classifier(outputs), suffix=suffix)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (append_node("Softmax"), "is a probability distribution"),
        (append_node("Identity", ["magnitudes"]), "not one embedding per recording"),
        (append_node("Identity", ["centring"]), "not one embedding per recording"),
        (append_node("ReduceMax", ["weights"], axes=[0]), "does not depend on the input"),
        (append_node("RandomNormalLike"), "not deterministic"),
        (append_node("Log"), "NaN, infinite or all zeros"),
        (append_node("ArgMax", output_type=TensorProto.INT64), "expected a floating-point tensor"),
        (append_node("NoSuchOperator"), "not a usable model: .*NoSuchOperator"),
        (edit_network(metadata={"sample_rate": "8000"}), "sample_rate=8000, expected 16000"),
        (edit_network(metadata={"output_dim": "192"}), "output_dim=192, expected 96"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_network_that_is_no_usable_embedder_is_refused_even_with_a_prefix(open_network, network, cause):
    with pytest.raises(ModelError, match=cause):
        open_network(network, prefix="wespeaker:")


@pytest.mark.parametrize(
    "inputs",
    [
        [(TensorProto.FLOAT, ["batch", "samples"])],
        [(TensorProto.FLOAT, ["batch", 80, "frames"])],
        [(TensorProto.FLOAT, ["batch", 200, 80])],
        [(TensorProto.FLOAT, ["batch", "frames", "bands"])],
        [(TensorProto.FLOAT, ["batch", 1, "frames", 80])],
        [(TensorProto.FLOAT16, ["batch", "frames", 80])],
        [(TensorProto.FLOAT, ["batch", "frames", 80]), (TensorProto.INT64, ["batch"])],
    ],
)
def test_other_input_layouts_are_refused(open_network, inputs):
    with pytest.raises(ModelError, match=r"must take one float32 input .* it takes input0: tensor"):
        open_network(replace_inputs(*inputs))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("framework", "nemo"),
        ("normalize_samples", "1"),
        ("feature_normalize_type", "per_feature"),
        ("window_type", "hann"),
        ("window_size_ms", "20"),
        ("window_stride_ms", "20"),
    ],
)
def test_metadata_of_other_features_is_refused_unless_overridden(open_network, key, value):
    network = edit_network(input_name="feats", metadata={key: value})
    with pytest.raises(ModelError, match=f"{key}={value}.*put wespeaker: or 3d-speaker: before"):
        open_network(network)
    assert open_network(network, prefix="wespeaker:").extractor.convention == "wespeaker"


@pytest.mark.parametrize(
    ("convention", "metadata"),
    [
        ("3d-speaker", {"normalize_samples": "1", "feature_normalize_type": "global-mean"}),
        ("wespeaker", {"normalize_samples": "0"}),
    ],
)
def test_sherpa_onnx_metadata_is_accepted(open_network, convention, metadata):
    metadata |= {"framework": convention, "sample_rate": "16000", "output_dim": "96", "language": "English"}
    assert open_network(edit_network(input_name="x", metadata=metadata)).extractor.convention == convention


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", edit_network().SerializeToString()[:500]])
def test_a_file_that_is_not_onnx_is_refused(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="not a usable model"):
        open_model(tmp_path / "model.onnx")


def save_with_external_data(directory, network=None, **options):
    directory.mkdir()
    options |= {"save_as_external_data": True, "location": "weights.data"}
    onnx.save(network or edit_network(), directory / "model.onnx", **options)
    return directory / "model.onnx"


@pytest.mark.parametrize("options", [{}, {"all_tensors_to_one_file": False}, {"convert_attribute": True}])
def test_external_data_is_part_of_the_stored_model(open_network, tmp_path, options):
    network = edit_network()
    expected = embed_sample(open_network(network))
    centring = network.graph.initializer.pop()
    network.graph.node.insert(0, helper.make_node("Constant", [], ["centring"], value=centring))
    stored = open_model(save_with_external_data(tmp_path / "split", network, **options)).to_bytes()
    shutil.rmtree(tmp_path / "split")
    np.testing.assert_array_equal(embed_sample(Model.from_bytes(stored)), expected)


def test_the_fingerprint_covers_external_data(tmp_path):
    network = edit_network()
    weights = network.graph.initializer[0]
    weights.raw_data = numpy_helper.to_array(weights)[::-1].tobytes()
    first, second = save_with_external_data(tmp_path / "a"), save_with_external_data(tmp_path / "b", network)
    assert first.read_bytes() == second.read_bytes()
    assert open_model(first).fingerprint != open_model(second).fingerprint


def test_missing_or_truncated_external_data_is_refused(tmp_path):
    path = save_with_external_data(tmp_path / "split")
    path.with_name("weights.data").write_bytes(bytes(100))
    with pytest.raises(ModelError, match=r"weights\.data is truncated: it has 100 bytes"):
        open_model(path)
    path.with_name("weights.data").unlink()
    with pytest.raises(ModelError, match=r"weights\.data is missing"):
        open_model(path)


@pytest.mark.parametrize("location", ["../outside.data", "..\\outside.data", "{}/outside.data", "link.data"])
def test_external_data_outside_the_models_directory_is_refused(tmp_path, location):
    path = save_with_external_data(tmp_path / "split")
    path.with_name("link.data").symlink_to(path.with_name("weights.data").rename(tmp_path / "outside.data"))
    network = onnx.load(path, load_external_data=False)
    for tensor in network.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location.format(tmp_path)
    path.write_bytes(network.SerializeToString())
    with pytest.raises(ModelError, match="side the model's directory"):
        open_model(path)


@pytest.fixture
def released_directory(tmp_path, monkeypatch):
    """Files written by version 0.1.0 for each NAME.onnx, which are variants of `build_tiny_network`.

    NAME.vxm is its model file, and store/NAME.sqlite has the first samples of john and cori. NAME.npz has the
    fingerprint, and the embedding and search result of john's second sample.
    """
    shutil.unpack_archive(Path(__file__).with_name("released-neural.tar.xz"), tmp_path / "released")
    monkeypatch.chdir(tmp_path / "released")  # 0.1.0 read external data from the working directory.


@pytest.mark.usefixtures("released_directory")
@pytest.mark.parametrize(
    ("name", "model_argument"),
    [
        ("plain", "plain.onnx"),
        ("3d-speaker", "3d-speaker.onnx"),
        ("unknown-framework", "wespeaker:unknown-framework.onnx"),
        ("two-outputs", "two-outputs.onnx#logits"),
        ("external", "external.vxm"),
    ],
)
def test_released_collections_and_model_files_are_unchanged(name, model_argument):
    with np.load(f"{name}.npz") as expected:
        for argument in (None, f"{name}.vxm", model_argument):
            with Voxsieve("store", collection=name, model=argument) as gallery:
                model, matches = gallery.collection.model, gallery.search(get_sample_path("john", 2), top=2).matches
            assert model.fingerprint == expected["fingerprint"]
            np.testing.assert_allclose(embed_sample(model), expected["embeddings"], atol=1e-4)
            assert [match.speaker for match in matches] == list(expected["speakers"])
            np.testing.assert_allclose([match.score for match in matches], expected["scores"], atol=2e-3)


@pytest.mark.usefixtures("released_directory")
def test_a_released_model_without_its_external_data_names_the_file():
    Path("external.data").unlink()
    with pytest.raises(ModelError, match=r"external\.data"):
        embed_sample(open_model("external.vxm"))
