"""Models as bytes: MessagePack, with arrays inside it in NumPy's .npy format. Nothing is pickled."""

import io
from typing import Any, get_origin

import msgspec
import numpy as np


class SerializableStruct(msgspec.Struct, frozen=True, eq=False, dict=True):
    """An immutable, serializable struct. `dict=True` allows `cached_property`."""


def pack(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_array_to_bytes)


def unpack[T](data: bytes | memoryview | msgspec.Raw, target_type: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=target_type, dec_hook=_array_from_bytes)


def _array_to_bytes(array: Any) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _array_from_bytes(target_type: type, data: bytes) -> Any:
    if (get_origin(target_type) or target_type) is not np.ndarray:
        raise NotImplementedError(target_type)
    return np.load(io.BytesIO(data), allow_pickle=False)
