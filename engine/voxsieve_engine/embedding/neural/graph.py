"""Rewrites an ONNX file into the form that a model stores: self-contained, with the embedding as its last output."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import PureWindowsPath

from google.protobuf.message import DecodeError, EncodeError, Message  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, TensorProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from voxsieve_engine.common.errors import ModelError

# WeSpeaker's two-layer heads output `embed_a` and `embed_b`, and it scores with `embed_b`.
_EMBEDDING_NAME = re.compile(r"((speaker|spk)_)?(embs?|embeds?|embed_b|embeddings?)", re.IGNORECASE)
_CLASSIFIER_NAME = re.compile(r"logits?|probs?|probabilities|posteriors?|scores?", re.IGNORECASE)


def prepare_network(data: bytes, read_external_file: Callable[[str], bytes], output_name: str | None) -> bytes:
    """`read_external_file` takes a path relative to the ONNX file's directory.

    A file that needs no rewrite is returned byte for byte, because the model's fingerprint hashes the result.
    """
    model = _parse_model(data)
    output_index = _select_output(model.graph, output_name)
    external_tensors = list(_find_external_tensors(model))
    if not external_tensors and output_index == len(model.graph.output) - 1:
        return data
    del model.graph.output[output_index + 1 :]
    read_cached_file = cache(read_external_file)
    for tensor in external_tensors:
        _inline_tensor(tensor, read_cached_file)
    try:
        return model.SerializeToString(deterministic=True)
    except EncodeError:
        raise ModelError("the network and its external data exceed ONNX's single-file limit of 2 GiB") from None


def list_external_files(data: bytes) -> list[str]:
    return sorted({_get_external_info(tensor).location for tensor in _find_external_tensors(_parse_model(data))})


def _parse_model(data: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        raise ModelError("not a usable model: the file is truncated, or is neither ONNX nor .vxm") from None
    if not model.graph.output:
        raise ModelError("not a usable model: the file has no ONNX graph with an output")
    return model


def _select_output(graph: GraphProto, output_name: str | None) -> int:
    names = [output.name for output in graph.output]
    if output_name:
        if output_name not in names:
            raise ModelError(f"the network has no output {output_name!r}; its outputs are {', '.join(names)}")
        return names.index(output_name)
    if len(names) == 1:
        if _CLASSIFIER_NAME.fullmatch(names[0]):
            raise ModelError(
                f"the only output, {names[0]}, is a classifier's; if it is an embedding, append #{names[0]}"
            )
        return 0
    candidates = [index for index, name in enumerate(names) if _EMBEDDING_NAME.fullmatch(name)]
    if len(candidates) != 1:
        raise ModelError(f"cannot tell which of the outputs {', '.join(names)} is the embedding; append #OUTPUT")
    return candidates[0]


def _find_external_tensors(message: Message) -> Iterator[TensorProto]:
    """Visit every nested message: tensors occur in initializers, attributes, subgraphs and functions."""
    if isinstance(message, TensorProto):
        if uses_external_data(message):
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _find_external_tensors(child)


def _get_external_info(tensor: TensorProto) -> ExternalDataInfo:
    try:
        info = ExternalDataInfo(tensor)
    except ValueError as error:
        raise ModelError(f"tensor {tensor.name!r} has an invalid external data range: {error}") from None
    location = PureWindowsPath(info.location)  # Parses both separators, and drive letters.
    if not location.parts or location.anchor or ".." in location.parts or "\0" in info.location:
        raise ModelError(f"external data location {info.location!r} is not a file inside the model's directory")
    return info


def _inline_tensor(tensor: TensorProto, read_external_file: Callable[[str], bytes]) -> None:
    # onnx's loader refuses symbolic links, which is what the Hugging Face cache consists of.
    info = _get_external_info(tensor)
    data = read_external_file(info.location)
    start = info.offset or 0
    stop = start + info.length if info.length else len(data)
    if not start <= stop <= len(data):
        raise ModelError(
            f"external data file {info.location} is truncated: it has {len(data)} bytes, "
            f"and tensor {tensor.name!r} needs {max(start, stop)}"
        )
    tensor.raw_data = data[start:stop]
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
