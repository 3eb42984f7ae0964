"""A command, with what the ledger needs to know about its source."""

import struct
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from voxsieve.schema.base import Command, Result
from voxsieve.state.stamps import Stamp
from voxsieve_engine.common.progress import Progress, ignore_progress

_WATERMARK = struct.Struct("<qq")


class Position(NamedTuple):
    """A message's location in its topic."""

    partition: int
    offset: int
    timestamp: int  # The broker's, in Unix milliseconds.

    def is_after(self, watermark: bytes | None) -> bool:
        """A recreated topic restarts its offsets, but its timestamps are later than any before."""
        offset, timestamp = decode_watermark(watermark)
        return self.offset > offset or self.timestamp > timestamp

    def advance_watermark(self, watermark: bytes | None) -> bytes:
        # With the highest timestamp kept, clock skew between brokers cannot make a replay look new.
        return _WATERMARK.pack(self.offset, max(self.timestamp, decode_watermark(watermark)[1]))


def decode_watermark(watermark: bytes | None) -> tuple[int, int]:
    """The offset and the timestamp of the last message applied."""
    return _WATERMARK.unpack(watermark) if watermark else (-1, -1)


def get_timestamp() -> int:
    return time.time_ns() // 1_000_000


class Origin(NamedTuple):
    request_id: str | None = None  # A repeat gets the first receipt.
    timestamp: int | None = None  # A later erasure overrides the write. None for a caller that waits in this process.
    position: Position | None = None
    is_recovery: bool = False  # Read again to find lost writes, so a replay needs no result.
    parent_position: Position | None = None  # For a step: that of its command.

    @property
    def message_position(self) -> Position | None:
        return self.position or self.parent_position

    @property
    def stamp(self) -> Stamp | None:
        return Stamp(position.timestamp, position.partition) if (position := self.message_position) else None

    def for_step(self) -> Origin:
        """The origin of one idempotent step of a command, whose last write stores the receipt and the watermark."""
        return Origin(timestamp=self.timestamp, parent_position=self.message_position)

    def for_erasure_step(self) -> Origin:
        """The origin of a step that loses to no tombstone."""
        return Origin(parent_position=self.message_position)


IN_PROCESS = Origin()


@dataclass(frozen=True, slots=True)
class Request[C: Command[Any]]:
    command: C
    origin: Origin = IN_PROCESS
    progress: Progress = ignore_progress
    published_result: Result | None = None  # Its answer before the store lost it, if that concerned voice ids.
