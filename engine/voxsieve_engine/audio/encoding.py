"""How to read audio that has no header."""

from dataclasses import dataclass

from voxsieve_engine.common.errors import AudioError

MIN_RATE, MAX_RATE = 8_000, 384_000
# Over all tracks of a file. Broadcast MXF has up to 32 mono tracks, and a Blu-ray has several 5.1 tracks.
MAX_CHANNELS = 64
# A worker holds a thousand live calls, each with a front end for every channel.
_MAX_HEADERLESS_CHANNELS = 8

_SAMPLE_BYTES = {"mulaw": 1, "alaw": 1, "u8": 1} | {
    sample_type + order: int(sample_type[1:]) // 8
    for sample_type in ("s16", "s24", "s32", "f32", "f64")
    for order in ("le", "be")
}
# Mono codecs with a fixed rate: (rate, bytes per frame, samples per frame).
_FRAMED_CODECS = {"gsm": (8_000, 33, 160), "g722": (16_000, 1, 2)}
_DEFAULT_RATES = {"mulaw": 8_000, "alaw": 8_000} | {codec: values[0] for codec, values in _FRAMED_CODECS.items()}
_ALIASES = {"pcmu": "mulaw", "ulaw": "mulaw", "pcma": "alaw", "l16": "s16be"}

# Telephone systems give these extensions one fixed meaning. `.raw` and `.pcm` could be anything.
BY_EXTENSION = {
    **dict.fromkeys([".ul", ".ulaw", ".mulaw", ".pcmu"], "mulaw"),
    **dict.fromkeys([".al", ".alaw", ".pcma"], "alaw"),
    ".sln": "s16le/8000",
    ".sln16": "s16le/16000",
    ".gsm": "gsm",
    ".g722": "g722",
}


@dataclass(frozen=True)
class Encoding:
    codec: str
    rate: int
    channels: int

    @classmethod
    def parse(cls, text: str) -> Encoding:
        """Parse `CODEC[/RATE[/CHANNELS]]`. Only telephone codecs have a default rate."""
        name, *numbers = text.strip().lower().split("/")
        codec = _ALIASES.get(name, name)
        if not numbers and codec in _DEFAULT_RATES:
            numbers = [str(_DEFAULT_RATES[codec])]
        codecs = [*_SAMPLE_BYTES, *_FRAMED_CODECS]
        if codec not in codecs or len(numbers) not in (1, 2) or not all(map(_is_count, numbers)):
            raise AudioError(
                f"the encoding {text[:40]!r} is not CODEC/RATE[/CHANNELS], such as s16le/16000 or "
                f"mulaw/8000/2; the codecs are {', '.join(codecs)}"
            )
        rate, channel_count = map(int, [*numbers, "1"][:2])
        check_sample_rate(rate)
        check_channel_count(channel_count, _MAX_HEADERLESS_CHANNELS)
        if codec in _FRAMED_CODECS and (rate, channel_count) != (_DEFAULT_RATES[codec], 1):
            raise AudioError(f"{codec} is always mono at {_DEFAULT_RATES[codec]} Hz; give the encoding as {codec}")
        return cls(codec, rate, channel_count)

    @property
    def decoder_name(self) -> str:
        return self.codec if self.codec in _FRAMED_CODECS else f"pcm_{self.codec}"

    @property
    def frame_bytes(self) -> int:
        """The smallest size that can be decoded: for PCM, one sample of every channel."""
        if self.codec in _FRAMED_CODECS:
            return _FRAMED_CODECS[self.codec][1]
        return _SAMPLE_BYTES[self.codec] * self.channels

    @property
    def bytes_per_second(self) -> int:
        frame_samples = _FRAMED_CODECS[self.codec][2] if self.codec in _FRAMED_CODECS else 1
        return self.rate * self.frame_bytes // frame_samples


def check_sample_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"the sample rate is {rate} Hz, outside {MIN_RATE} to {MAX_RATE} Hz")


def check_channel_count(channel_count: int, limit: int = MAX_CHANNELS) -> None:
    if not 1 <= channel_count <= limit:
        raise AudioError(f"there are {channel_count} channels, and the limit is {limit}")


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 10
