"""Archived recordings of one person on a watchlist, and their voice ids."""

import itertools
from types import MappingProxyType

from tests.support.load.workload import Workload, check_equal, encode_clip
from voxsieve.schema.archive import DeleteRecording, Find, Ingest, ListRecordings
from voxsieve.schema.speakers import Enroll
from voxsieve.schema.voice_ids import GetVoice, MergeVoices, SplitVoice
from voxsieve.schema.watchlists import SetWatchlist

_RECORDING_SECONDS, _MAX_RECORDINGS = 5, 5


class ArchiveWorkload(Workload):
    """The watchlist and its one member have the workload's name."""

    operation_weights = MappingProxyType(
        {"ingest": 4, "delete_recording": 2, "find": 3, "split_and_merge": 1, "verify_state": 1}
    )

    def __init__(self, *arguments, sample_path):
        super().__init__(*arguments)
        self.receipts = {}  # By recording.
        self._wav = encode_clip(sample_path, _RECORDING_SECONDS)
        self._recording_names = (f"{self.name}-recording-{index}" for index in itertools.count())
        self._alerted_recordings, self.recording_counts[self.name] = set(), 1

    def choose_operation(self):
        if len(self.receipts) < 2:
            return "ingest"
        return "delete_recording" if len(self.receipts) >= _MAX_RECORDINGS else super().choose_operation()

    async def prepare_data(self):
        await self.run_command(SetWatchlist(watchlist=self.name))
        await self.run_command(Enroll(speaker=self.name, watchlist=self.name, **self.make_unique_audio(self._wav)))

    async def ingest(self):
        name = next(self._recording_names)
        command, is_repeat = Ingest(recording=name, **self.make_unique_audio(self._wav)), False
        while (event := await self.run_command(command)).code == "partial":
            is_repeat = True
        self.receipts[name] = event
        if is_repeat and event.type == "skipped":  # After a rebalance, the rejected request has run again.
            return
        check_equal((event.type, event.reason, event.voices), ("ingested", None, 1), f"the receipt of {name}")
        (screening,) = (item for item in event.screening if item.watchlist == self.name)
        if screening.code == "partial":
            self.traffic.event_counts["partial screenings"] += 1
        else:
            check_equal(screening.outcome, "match", f"the screening of {name}")
            self._alerted_recordings.add(name)

    async def delete_recording(self):
        name = self.rng.choice(list(self.receipts))
        if name in self._alerted_recordings:  # An erasure also cancels undelivered alerts.
            await self.traffic.alerts.wait_for_alert(name)
        # By its id, the request has another key than the `ingest`, and usually another partition.
        event = await self.run_command(DeleteRecording(recording=self.rng.choice([name, self.receipts[name].id])))
        check_equal((event.type, event.reason, event.voices), ("recording_deleted", None, 1), f"the delete of {name}")
        del self.receipts[name]
        self._alerted_recordings.discard(name)

    async def find(self):
        result = await self.run_query(Find(speaker=self.name, min_score=0))
        found = {item.recording for item in result.appearances if item.recording.startswith(self.name)}
        check_equal((result.outcome == "rejected" and result.reason, found), (False, set(self.receipts)), "a find")

    async def split_and_merge(self):
        name, receipt = self.rng.choice(list(self.receipts.items()))
        group = await self._get_voice_group(name)
        if group.recording_count < 2:
            return
        split = await self.run_command(SplitVoice(voice_id=group.group, appearances=f"{receipt.id}:1"))
        check_equal((split.type, split.reason, split.appearances), ("voice_split", None, 1), f"a split of {name}")
        moved = (await self.run_query(GetVoice(voice_id=split.new_id))).voice
        check_equal(moved.recordings, [name], "the recordings of a new voice id")
        merged = await self.run_command(MergeVoices(voice_id=split.new_id, into=group.group))
        check_equal((merged.type, merged.reason), ("voices_merged", None), f"a merge of {name}")

    async def verify_state(self):
        result = await self.run_command(ListRecordings(name=f"{self.name}-"))
        stored = sorted((item.recording, item.id, item.voices) for item in result.recordings)
        check_equal(stored, sorted((name, item.id, 1) for name, item in self.receipts.items()), "the archive")
        for name in self.receipts:
            await self._get_voice_group(name)
        for name in self._alerted_recordings:
            await self.traffic.alerts.wait_for_alert(name)

    async def _get_voice_group(self, name):
        """The id that a receipt gave never changes its meaning."""
        group = (await self.run_query(GetVoice(voice_id=self.receipts[name].voice_ids[0]))).voice
        check_equal(group.recordings.count(name), 1, f"the appearances of {name} under its voice id")
        check_equal(set(group.recordings) - set(self.receipts), set(), "erased recordings under a voice id")
        return group
