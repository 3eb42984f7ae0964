"""A test double for a pretrained network, with the same inputs and outputs."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper


def build_tiny_network(input_name="feats", framework=None, bands=80, dim=96):
    """Random features of each frame, averaged over time. That discriminates a few clean voices."""
    weights = np.random.default_rng(0).standard_normal((bands, dim + 1)).astype("f")
    weights -= weights.mean(axis=0)
    centring = (np.eye(dim + 1) - 1 / (dim + 1))[:, :dim].astype("f")
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", [input_name, "weights"], ["mixed"]),
            helper.make_node("Abs", ["mixed"], ["magnitudes"]),
            helper.make_node("ReduceMean", ["magnitudes"], ["means"], axes=[1], keepdims=0),
            helper.make_node("Log", ["means"], ["logs"]),
            helper.make_node("MatMul", ["logs", "centring"], ["embs"]),
        ],
        "tiny",
        [helper.make_tensor_value_info(input_name, TensorProto.FLOAT, ["batch", "frames", bands])],
        [helper.make_tensor_value_info("embs", TensorProto.FLOAT, ["batch", dim])],
        [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(centring, "centring")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {"framework": framework} if framework else {})
    return model.SerializeToString()


def edit_network(*, nodes=(), outputs=("embs",), metadata=None, output_type=TensorProto.FLOAT, **options):
    """`build_tiny_network` as a ModelProto, with `nodes` appended, and with these graph outputs and metadata."""
    model = ModelProto.FromString(build_tiny_network(**options))
    model.graph.node.extend(nodes)
    del model.graph.output[:]
    model.graph.output.extend(helper.make_tensor_value_info(name, output_type, None) for name in outputs)
    helper.set_model_props(model, metadata or {})
    return model


def build_classifier(outputs):
    """A network with the extra tensor `logits`: the embedding's absolute value, so that only the values differ."""
    copies = [helper.make_node("Identity", ["embs"], [name]) for name in outputs if name not in ("embs", "logits")]
    return edit_network(nodes=[helper.make_node("Abs", ["embs"], ["logits"]), *copies], outputs=outputs)
