"""What every workload shares."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Mapping
from functools import cache

import soxr

from tests.support.samples import encode_wav, read_waveform
from voxsieve.schema.errors import ServiceError
from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.audio.resample import RATE

TELEPHONE_RATE = 8000


class OracleError(Exception):
    """An answer differs from the reference model's."""


def check_equal(actual, expected, description):
    if actual != expected:
        raise OracleError(f"{description}: {actual!r}, expected {expected!r}")


@cache
def encode_clip(path, seconds, subtype="PCM_16", rate=TELEPHONE_RATE):
    samples = soxr.resample(read_waveform(path)[: round(seconds * RATE)], RATE, rate)
    return encode_wav(samples, rate, subtype)


class Workload:
    """One user, with names of its own and one operation in progress, so every answer has one expected value.

    Each operation is a method, which raises `OracleError` for a wrong answer.
    """

    operation_weights: Mapping[str, int]
    _serials = itertools.count(1)

    def __init__(self, traffic, name, rng):
        self.traffic, self.name, self.rng = traffic, name, rng
        self.recording_counts = Counter()  # By enrolled speaker.

    async def prepare_data(self):
        pass

    async def verify_state(self):
        """Compare all that this workload has stored with the reference model."""

    def choose_operation(self):
        return self.rng.choices(list(self.operation_weights), list(self.operation_weights.values()))[0]

    def choose_driver(self):
        return self.rng.choice(self.traffic.drivers)

    async def run_command(self, command):
        return await self.choose_driver().run_command(command)

    async def run_query(self, command):
        """Repeat it while the answer says that a shard is missing."""
        while True:
            try:
                result = await self.run_command(command)
            except ServiceError as error:
                if error.code != "partial":
                    raise
            else:
                if result.code != "partial" and not getattr(result, "partial", False):
                    return result
                check_equal(getattr(result, "outcome", "") == "no_match", False, "a partial result is `no_match`")
            self.traffic.event_counts["partial results"] += 1
            await asyncio.sleep(0.1)

    def make_unique_audio(self, wav):
        """A new recording of the same speech. It is also a file, which `migrate` can read."""
        data = wav[:-4] + (serial := next(self._serials)).to_bytes(4, "little")
        (path := self.traffic.deployment.audio_directory / f"{serial}.wav").write_bytes(data)
        return {"audio": Audio(data), "source_uri": path.as_uri()}
