"""NumPy arrays as in-memory WAV files, so that they take the same path as any other recording."""

import io
import numbers

import numpy as np
from numpy.typing import ArrayLike

from voxsieve_engine.audio.encoding import MAX_CHANNELS, check_channel_count, check_sample_rate
from voxsieve_engine.common.errors import AudioError

# By the input's dtype, without byte order: the WAV sample type that holds every value.
_WAV_DTYPES = {"u1": "u1", "i1": "u1", "i2": "<i2", "i4": "<i4", "f2": "<f4", "f4": "<f4", "f8": "<f8"}


def encode_wav(samples: ArrayLike, sample_rate: int) -> bytes:
    """`samples` is (samples,) or (samples, channels). Floats have full scale at 1, and integers at their limits."""
    from scipy.io import wavfile  # Importing scipy.io would slow down the start of every command.

    array = np.asarray(samples)
    if (wav_dtype := _WAV_DTYPES.get(array.dtype.str[1:])) is None:
        raise AudioError(
            f"samples has dtype {array.dtype}, whose full scale is undefined; convert it to float32 or float64 "
            "(full scale 1.0), or to int8, uint8, int16 or int32"
        )
    if array.ndim not in (1, 2):
        raise AudioError(f"samples has shape {array.shape}; expected (samples,) or (samples, channels)")
    if not array.size:
        raise AudioError(f"samples is empty: its shape is {array.shape}")
    channel_count = array.shape[1] if array.ndim == 2 else 1
    if channel_count > len(array) and len(array) <= MAX_CHANNELS:
        raise AudioError(
            f"samples has shape {array.shape}, which looks like (channels, samples); "
            "expected (samples, channels), so pass samples.T"
        )
    if not isinstance(sample_rate, numbers.Real) or sample_rate % 1 != 0:
        raise AudioError(f"sample_rate is {sample_rate!r}; expected a whole number of hertz")
    check_sample_rate(int(sample_rate))
    check_channel_count(channel_count)
    if not np.isfinite(array).all():
        raise AudioError("samples contains NaN or infinite values")
    if array.dtype == np.int8:
        array = array.view(np.uint8) ^ 0x80  # 8-bit WAV is unsigned.
    buffer = io.BytesIO()
    wavfile.write(buffer, int(sample_rate), np.ascontiguousarray(array, wav_dtype))
    return buffer.getvalue()
