"""Demuxes a container once for all of its audio tracks, in bounded memory however they are interleaved."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto

import av
from av.container import InputContainer
from av.stream import Discard

_MAX_READ_ERROR_COUNT = 100
_MAX_QUEUED_BYTES = 1 << 25
_PACKET_OVERHEAD_BYTES = 512
# Per track: about 5 s, by which a silent track of a live stream may delay the others.
_MAX_LIVE_QUEUED_PACKETS = 250

type Packet = av.Packet[av.AudioStream]


class Interruption(Enum):
    READ_ERROR = auto()
    STALL = auto()  # A live track has no packet, while others have many.


def demux_packets(container: InputContainer, stream_indexes: Sequence[int]) -> Iterator[Packet | Interruption]:
    for stream in container.streams:
        if stream.index not in stream_indexes:
            stream.discard = Discard.all
    streams = tuple(stream for stream in container.streams.audio if stream.index in stream_indexes)
    for _ in range(_MAX_READ_ERROR_COUNT if streams else 0):
        try:
            yield from container.demux(streams)
        except av.FFmpegError:
            yield Interruption.READ_ERROR  # Many demuxers resynchronise on the next read.
        else:
            return


class PacketRouter:
    def __init__(
        self, container: InputContainer, stream_indexes: Sequence[int], reopen: Callable[[], InputContainer] | None
    ) -> None:
        """`reopen` is None for a live stream."""
        self._packets, self._reopen = demux_packets(container, stream_indexes), reopen
        self._queues = {index: deque[Packet | Interruption]() for index in stream_indexes}
        self._queued_bytes = 0

    def iter_packets(self, stream_index: int) -> Iterator[Packet | Interruption]:
        return self._packets if len(self._queues) == 1 else self._iter_routed_packets(stream_index)

    def _iter_routed_packets(self, stream_index: int) -> Iterator[Packet | Interruption]:
        queue, packet_count = self._queues[stream_index], 0
        while True:
            if queue:
                item = queue.popleft()
                self._queued_bytes -= _measure_item(item)
                packet_count += not isinstance(item, Interruption)
                yield item
            elif self._reopen and self._queued_bytes > _MAX_QUEUED_BYTES:
                del self._queues[stream_index]
                yield from _demux_separately(self._reopen, stream_index, packet_count)
                return
            elif not self._reopen and max(map(len, self._queues.values())) > _MAX_LIVE_QUEUED_PACKETS:
                yield Interruption.STALL
            elif (next_item := next(self._packets, None)) is None:
                return
            else:
                owner_index = stream_index if isinstance(next_item, Interruption) else next_item.stream_index
                if owner_index in self._queues:
                    self._queues[owner_index].append(next_item)
                    self._queued_bytes += _measure_item(next_item)


def _measure_item(item: Packet | Interruption) -> int:
    return 0 if isinstance(item, Interruption) else item.size + _PACKET_OVERHEAD_BYTES


def _demux_separately(
    reopen: Callable[[], InputContainer], stream_index: int, skip_count: int
) -> Iterator[Packet | Interruption]:
    """For a track whose next packet is too far ahead to queue the other tracks' packets until then."""
    with reopen() as container:
        for item in demux_packets(container, [stream_index]):
            if skip_count:
                skip_count -= not isinstance(item, Interruption)
            else:
                yield item
