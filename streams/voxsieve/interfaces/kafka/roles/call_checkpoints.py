"""Reads and writes the checkpoint of each partition of `voxsieve.live`."""

from voxsieve.interfaces.kafka.roles.call_state import PartitionCallState, decode_checkpoint
from voxsieve.service.requests import decode_watermark
from voxsieve.state.stores.base import Store


class CallCheckpoints:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._run_id = ""  # Of the store, when `mark_outdated` last compared the checkpoints.

    def read_checkpoint(self, partition: int) -> bytes | None:
        return self._store.get_value(_get_name(partition))

    def mark_outdated(self, states: dict[int, PartitionCallState]) -> None:
        """From an older checkpoint, the next worker would score finished calls again, and repeat their alerts."""
        if (run_id := self._store.get_run_id_and_uptime()[0]) != self._run_id:
            for partition, state in states.items():
                state.is_dirty |= self.read_checkpoint(partition) != state.stored_checkpoint
            self._run_id = run_id

    def save_dirty(self, states: dict[int, PartitionCallState]) -> None:
        """A partition whose stored checkpoint is newer belongs to another worker, and is removed from `states`."""
        for partition, state in list(states.items()):
            if not state.is_dirty:
                continue
            checkpoint = state.encode_checkpoint()
            if self._store.compare_and_swap(_get_name(partition), state.stored_checkpoint, checkpoint):
                state.stored_checkpoint, state.is_dirty = checkpoint, False
                continue
            stored = self.read_checkpoint(partition)
            if decode_watermark(decode_checkpoint(stored).watermark) > decode_watermark(state.watermark):
                del states[partition]
            else:
                state.stored_checkpoint = stored  # The store has rolled back, or its reply was lost. Retry later.


def _get_name(partition: int) -> str:
    return f"live:{partition}"
