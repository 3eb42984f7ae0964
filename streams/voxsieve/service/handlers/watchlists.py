"""Creating and dropping watchlists, and changing their members."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from voxsieve.schema.base import VERSION
from voxsieve.schema.collection import CollectionStatus
from voxsieve.schema.errors import NotEnrolledError, RequestError
from voxsieve.schema.speakers import Event
from voxsieve.schema.watchlists import (
    DropWatchlist,
    ListWatchlists,
    SetWatchlist,
    Unwatch,
    Watch,
    Watchlist,
    WatchlistList,
)
from voxsieve.service.context import Context
from voxsieve.service.handlers.collection import build_status
from voxsieve.service.handlers.speakers import read_profiles
from voxsieve.service.matching.speakers import require_watchlist
from voxsieve.service.registry import handles, handles_batch
from voxsieve.service.requests import Request, get_timestamp
from voxsieve.service.speakers.writes import SpeakerWrite, apply_removals
from voxsieve.service.write_order import ItemStamps, get_removal_time, record_removal
from voxsieve.state.profiles import SpeakerProfile, set_profile
from voxsieve.state.settings import Settings
from voxsieve.state.stores.base import Change, Entry


class _MembershipChange(SpeakerWrite[Watch | Unwatch]):
    def plan_speaker_change(self, profile: SpeakerProfile | None, entry: Entry, change: Change) -> Event:
        watchlist = self.command.watchlist
        if profile is None or profile.has_expired:
            raise NotEnrolledError(self.speaker)
        if watchlist not in profile.watchlists:
            require_watchlist(self.context.collection, watchlist)
        stamps = ItemStamps(profile, self.origin.stamp)
        if not stamps.claim_item("watchlist", watchlist):
            return Event.build_rejection("conflict", "a later request has set the membership of this watchlist")
        profile = stamps.update_profile(profile)
        if isinstance(self.command, Watch):
            set_profile(change, replace(profile, watchlists=list(dict.fromkeys([*profile.watchlists, watchlist]))))
            return Event(type="watched", watchlist=watchlist, version=VERSION)
        timestamp = self.origin.timestamp or get_timestamp()
        # Recovery may have restored this very request's removal from the erasure journal.
        is_restored = self.origin.stamp and get_removal_time(profile, "watchlist", watchlist) == timestamp
        if watchlist not in profile.watchlists and not is_restored:
            if self.origin.stamp:
                set_profile(change, profile)  # An earlier `watch` may still be waiting in another partition.
            return Event.build_rejection(RequestError.code, f"{self.speaker!r} is not on the watchlist {watchlist!r}")
        self.plan_erasure_record("membership", timestamp, watchlist)
        profile = record_removal(profile, "watchlist", watchlist, timestamp)
        set_profile(change, replace(profile, watchlists=[name for name in profile.watchlists if name != watchlist]))
        return Event(type="unwatched", watchlist=watchlist, version=VERSION)


@handles_batch(Watch, Unwatch)
def change_memberships(context: Context, requests: Sequence[Request[Any]]) -> Iterator[list[Event | None]]:
    yield apply_removals(context, [_MembershipChange(context, request) for request in requests])


@handles(SetWatchlist)
def set_watchlist(context: Context, request: Request[SetWatchlist]) -> CollectionStatus:
    name, false_alarm = request.command.watchlist, request.command.false_alarm

    def add_watchlist(settings: Settings) -> Settings:
        rate = false_alarm or settings.watchlists.get(name, settings.false_alarm)
        return replace(settings, watchlists=settings.watchlists | {name: rate})

    context.collection.update(add_watchlist)
    return build_status(context.collection)


@handles(DropWatchlist)
def drop_watchlist(context: Context, request: Request[DropWatchlist]) -> CollectionStatus:
    require_watchlist(context.collection, name := request.command.watchlist)
    commands = [Unwatch(speaker=profile.speaker, watchlist=name) for profile in read_profiles(context, name)]
    apply_removals(context, [_MembershipChange(context, Request(command)) for command in commands])
    context.collection.update(
        lambda settings: replace(settings, watchlists={k: v for k, v in settings.watchlists.items() if k != name})
    )
    return build_status(context.collection)


@handles(ListWatchlists)
def list_watchlists(context: Context, request: Request[ListWatchlists]) -> WatchlistList:
    expired_keys = context.collection.store.list_expired_keys(time.time())
    watchlists = [
        Watchlist(
            watchlist=name,
            speakers=len(np.setdiff1d(context.replicas.get_watchlist_members(name), expired_keys)),
            false_alarm=false_alarm,
        )
        for name, false_alarm in sorted(context.collection.settings.watchlists.items())
    ]
    return WatchlistList(watchlists=watchlists, version=VERSION)
