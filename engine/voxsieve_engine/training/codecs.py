"""Round trips through FFmpeg's lossy codecs, for augmentation."""

from dataclasses import dataclass
from typing import cast

import av
import numpy as np
import soxr

from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array


@dataclass(frozen=True)
class Codec:
    encoder: str
    decoder: str
    sample_rate: int
    bit_rates: tuple[int, ...]  # In kbit/s.
    compression_level: int = 0  # The encoder's fastest setting.


WIDEBAND_CODECS = (
    Codec("libmp3lame", "mp3float", 16_000, (8, 16, 24, 32), compression_level=9),
    Codec("libopus", "libopus", 16_000, (6, 8, 10, 12, 16)),
    Codec("mp2", "mp2float", 16_000, (16, 24, 32)),
)
NARROWBAND_CODECS = (
    Codec("libmp3lame", "mp3float", 8_000, (8, 16), compression_level=9),
    Codec("libopus", "libopus", 8_000, (5, 6, 8, 12)),
)


def transcode(samples: Array, codec: Codec, bit_rate: int) -> Array:
    """Encode `samples` at `bit_rate` kbit/s and decode them. Input and output are at `RATE`."""
    encoder = cast(av.AudioCodecContext, av.CodecContext.create(codec.encoder, "w"))
    encoder.sample_rate, encoder.layout, encoder.bit_rate = codec.sample_rate, "mono", 1000 * bit_rate
    encoder.format = (encoder.codec.audio_formats or [])[0]
    encoder.options = {"compression_level": str(codec.compression_level)}
    scaled = soxr.resample(samples, RATE, codec.sample_rate) * np.float32(0.7 / (np.abs(samples).max() + 1e-9))
    frame = av.AudioFrame.from_ndarray(scaled[None], "flt", "mono")
    frame.sample_rate = codec.sample_rate
    packets = [*encoder.encode(frame), *encoder.encode(None)]
    decoder = cast(av.AudioCodecContext, av.CodecContext.create(codec.decoder, "r"))
    decoder.layout, decoder.extradata = "mono", encoder.extradata
    # Converting frame by frame costs more than decoding does.
    buffer = av.AudioFifo()
    for packet in packets:
        for decoded in decoder.decode(packet):
            decoded.pts = None
            buffer.write(decoded)
    output = buffer.read()
    assert output
    return soxr.resample(output.to_ndarray()[0].astype("f"), output.sample_rate, RATE)
