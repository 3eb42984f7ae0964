"""One audio track, from packets to blocks of samples at `RATE`."""

from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.container import InputContainer

from voxsieve_engine.audio.encoding import check_channel_count, check_sample_rate
from voxsieve_engine.audio.frames import convert_frames
from voxsieve_engine.audio.packets import Interruption, Packet
from voxsieve_engine.audio.part import TAG_SIGNATURES
from voxsieve_engine.audio.resample import RATE, Resampler
from voxsieve_engine.audio.timeline import Loss, Silence, SkippedBytes, Stall, TrackEvent
from voxsieve_engine.common.arrays import Array

# FFmpeg times these by counting frames, so the duration of a damaged stretch has to come from its size.
_UNTIMED_DEMUXERS = {"aac", "ac3", "eac3", "mp3"}
# These skip a damaged stretch without an error.
_RESYNCHRONISING_DEMUXERS = {"asf", "matroska,webm", "ogg"}
# Above the page and cluster headers between two packets.
_MAX_OVERHEAD_BYTES = 512
# Above any frame of the untimed formats in practice. The parser joins undecodable bytes to the next frame.
_MAX_FRAME_BYTES = 4096


class TrackDecoder:
    def __init__(self, container: InputContainer, stream: av.AudioStream) -> None:
        self.stream, self._demuxer = stream, container.format.name
        self._detects_skips = self._demuxer in _RESYNCHRONISING_DEMUXERS and len(container.streams) == 1
        self.decoded_packet_count = self.failed_packet_count = 0
        self._byte_count = self._tick_count = 0  # Of the decoded packets of an untimed format.

    def decode_packets(self, packets: Iterable[Packet | Interruption]) -> Iterator[TrackEvent]:
        # The stream's own codec also decodes the packets of a reopened container, so that its state carries over.
        decode = self.stream.codec_context.decode
        is_untimed, detects_skips = self._demuxer in _UNTIMED_DEMUXERS, self._detects_skips
        # Other demuxers also set `is_corrupt` on the short last read of an intact file.
        flags_lost_data = self._demuxer == "mpegts"
        packet_bytes, max_overhead_bytes = 0, 0
        for packet in packets:
            if isinstance(packet, Interruption):
                yield Stall() if packet is Interruption.STALL else Loss()
                continue
            if detects_skips and (position := packet.pos) is not None:
                # The packets of one page or cluster can share its position, so `overhead_bytes` can also fall.
                overhead_bytes, packet_bytes = position - packet_bytes, packet_bytes + packet.size
                if overhead_bytes > max_overhead_bytes:
                    if self.decoded_packet_count and overhead_bytes > max_overhead_bytes + _MAX_OVERHEAD_BYTES:
                        yield SkippedBytes()
                    max_overhead_bytes = overhead_bytes
            try:
                frames = decode(packet)
            except av.FFmpegError:
                if not (is_untimed and _is_metadata(packet)):
                    self.failed_packet_count += 1
                    yield self._measure_loss(packet)
                continue
            self.decoded_packet_count += 1 if frames else 0
            if is_untimed:
                size = packet.size
                if size > _MAX_FRAME_BYTES and size * self.decoded_packet_count > 4 * self._byte_count:
                    if not _is_metadata(packet):
                        yield self._measure_loss(packet)
                else:
                    self._byte_count += size
                    self._tick_count += packet.duration or 0
            yield from frames
            if flags_lost_data and packet.is_corrupt:
                yield Loss()

    def _measure_loss(self, packet: Packet) -> Loss:
        tick_seconds = float(self.stream.time_base or 0)
        timed_seconds = (packet.duration or 0) * tick_seconds
        if not self._byte_count:
            return Loss(timed_seconds)
        seconds = packet.size * self._tick_count * tick_seconds / self._byte_count
        return Loss(seconds, seconds - timed_seconds)


def _is_metadata(packet: Packet) -> bool:
    """Tags and padding follow a file's last frame, and so also occur inside concatenated files."""
    data = bytes(packet).lstrip(b"\0")
    return not data or data.startswith(TAG_SIGNATURES)


def resample_frames(items: Iterable[av.AudioFrame | Silence], block_values: int) -> Iterator[Array]:
    """Yield blocks of about `block_values` input samples over all channels. A block of silence has 0 channels."""
    frame_format, resampler = None, Resampler(RATE, 1)
    frames: list[av.AudioFrame] = []
    sample_count = block_samples = 0

    def flush_frames() -> Array:
        blocks = [resampler.feed(convert_frames(frames))] if frames else []
        frames.clear()
        return np.concatenate([*blocks, resampler.finish()])

    for item in items:
        if isinstance(item, Silence):
            if frame_format:
                yield flush_frames()
            frame_format = None
            yield np.empty((round(item.seconds * RATE), 0), np.float32)
            continue
        # Concatenated files and broadcasts change format part-way.
        if (item_format := (item.sample_rate, item.layout.nb_channels, item.format.name)) != frame_format:
            if frame_format:
                yield flush_frames()
            rate, channel_count, _ = frame_format = item_format
            check_sample_rate(rate)
            check_channel_count(channel_count)
            resampler, sample_count, block_samples = Resampler(rate, channel_count), 0, block_values // channel_count
        frames.append(item)
        sample_count += item.samples
        if sample_count >= block_samples:
            yield resampler.feed(convert_frames(frames))
            frames.clear()
            sample_count = 0
    if frame_format:
        yield flush_frames()
