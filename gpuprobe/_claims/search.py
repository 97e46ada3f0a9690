"""Waiting for devices, and taking all of them or none."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, partial

from .. import _core
from .._devices.cuda_view import Finder
from .._devices.device import Device
from .._quantities import format_size
from .._sampling.wait import SilentWaitError
from .._waiting import Deadline
from .._waiting.steps import Steps, finding
from ..errors import DriverTimeoutError, GpuProbeError, WaitTimeoutError
from .bookings import own_baseline
from .candidates import Candidates
from .choosing import Chooser
from .conditions import Condition, ConditionReader, affordable_interval
from .ledger import Hold, Ledger, read_holds
from .lock_records import LARGEST, random_number
from .places import Place
from .report import identify
from .request import Request
from .verdicts import Verdict, judge, name_some

# All in seconds.
_LOOK_EVERY = 0.01
_ASK_DRIVER_EVERY = 0.03  # About a device, while its claims stay the same, if that is cheap.
_LIST_EVERY = 3  # While some device has no UUID.
_RETRY_FOR = 1  # Past the timeout, to settle a race that was lost to another claim.
_GRACE = 2  # For a holder to leave the device once its claim has ended.

_LONG_LINE = 24
_LONG_WATCH = 8
_MOST_STRETCH = 4

_CLAIMED = Verdict("claimed", may_clear=True)
_AWAITED = Verdict("an earlier claim waits for it", may_clear=True)


class Search:
    """One claim's wait. It leaves alone any device that an earlier claim waits for.

    But whoever holds a claim, or descends from a holder, does not queue: those ahead may be waiting
    for that holder, which may be waiting for this claim.
    """

    def __init__(self, request: Request, ledger: Ledger, deadline: Deadline | None = None) -> None:
        self._request, self._ledger = request, ledger
        self._deadline = deadline or Deadline(request.timeout)
        self._reader, self._chooser = ConditionReader(), Chooser(request)
        self._capacities: dict[Device, int] = {}
        self._totals: defaultdict[Device, int] = defaultdict(int)
        self._conditions: dict[Device, Condition] = {}
        self._verdicts: dict[Device, Verdict] = {}
        self._is_behind: dict[Device, bool] = {}  # Whether an earlier claim waits for it.
        self._judged: dict[Device, tuple[list[Hold], float]] = {}  # Beside which, and when.
        self._changed_at: dict[Device, float] = {}  # When its claims last did.
        self._hopeful_until: dict[Device, float] = {}
        self._watched: list[Device] = []  # Those that it waits for, but not in their lines.
        self._watch_every, self._began = 0.0, time.monotonic()
        self._last_sound = math.inf  # When enough of the devices were last without a fault.

    def taking(self, may_block: bool, on_wait: Callable[[str], None] | None) -> Steps[list[Device]]:
        chosen = yield from self.starting(may_block)
        while not chosen:
            pause = self.stand_in_line()
            if on_wait:
                on_wait(f"waiting for {self._request}:{self._explain()}")
                on_wait = None
            yield None, pause
            chosen = yield from self.looking_again(may_block)
        return chosen

    def starting(self, may_block: bool, likely: Device | None = None) -> Steps[list[Device]]:
        """The first look. It gives the devices that it has taken, or none if it must wait.

        If the `likely` device meets the claim, it does not look at the others.
        """
        try:
            # Even a timeout of 0 gets one look. The error quotes these seconds.
            seconds = max(round(self._deadline.left(), 2), _core.PATIENCE)
            yield from self._listing(seconds, may_block)
        except DriverTimeoutError as error:
            raise SilentWaitError(str(error)) from None
        if likely and (place := self._candidates.places.get(likely)):
            chosen = yield from self._choosing({likely: place}, is_last=False)
            if chosen and (yield from self._securing(chosen)):
                return chosen
        if self._request.free:
            yield from self._reading(self._candidates.places, lists=0)
        self._check_not_booked_for_us()
        return (yield from self._looking())

    def rooms_after(self, taken: list[Device]) -> dict[Device, int]:
        """What is left to book on the devices that it has looked at."""
        return {
            gpu: verdict.room - (gpu in taken) * self._request.needed_of(self._totals[gpu])
            for gpu, verdict in self._verdicts.items()
        }

    def stand_in_line(self) -> float:
        """After a look that took nothing. It gives the seconds until the next."""
        self._queue_up()
        return min(self._deadline.left(), self._pause())

    def looking_again(self, may_block: bool) -> Steps[list[Device]]:
        self._ledger.follow_folder()
        if self._lacks_names() and time.monotonic() > self._listed_at + _LIST_EVERY:
            with suppress(GpuProbeError):
                yield from self._listing(_core.PATIENCE, may_block, lists_all=True)
        return (yield from self._looking())

    def leaving(self, gpus: list[Device]) -> Steps[None]:
        found = self.shared_with_siblings(gpus)
        try:
            yield from self.listing_processes(found)
        finally:
            self.leave_behind(found)

    def shared_with_siblings(self, gpus: list[Device]) -> dict[Device, Condition]:
        """An empty condition for each of these on which the process has another booking."""
        places = self._candidates.places
        return {gpu: Condition() for gpu in gpus if self._ledger.has_siblings(places[gpu])}

    def listing_processes(self, found: dict[Device, Condition]) -> Steps[None]:
        return self._reader.listing(found)

    def leave_behind(self, found: dict[Device, Condition]) -> None:
        """Before a booking ends: what it leaves allocated must not fill the process's others.

        Without a list of processes, as when it is cancelled, all of the booking may be left.
        """
        places, knows_pids = self._candidates.places, self._candidates.knows_pids
        for gpu, condition in found.items():
            self._ledger.leave_behind(places[gpu], own_baseline(condition, knows_pids))

    def _looking(self) -> Steps[list[Device]]:
        request, deadline = self._request, self._deadline
        places, retries = self._candidates.places, Deadline(deadline.left() + _RETRY_FOR)
        while chosen := (yield from self._choosing(places, is_last=not deadline.left())):
            if (yield from self._securing(chosen)):
                self._ledger.wait_for(())
                return chosen
            if not retries.left():
                break
            yield None, _LOOK_EVERY * random_number() / LARGEST  # So as not to race again.
        if not deadline.left():
            raise WaitTimeoutError(
                f"Could not claim {request} within {request.timeout:g} s:{self._explain()}"
            )
        self._check_faults()
        return []

    def _lacks_names(self) -> bool:
        """Our family may hold a device that the listing did not wait for."""
        candidates, is_behind = self._candidates, _AWAITED in self._verdicts.values()
        return bool(candidates.nameless) or (candidates.is_partial and is_behind)

    def _listing(self, seconds: float, may_block: bool, lists_all: bool = False) -> Steps[None]:
        finder = Finder(seconds, may_block=may_block)
        try:
            self._candidates = yield from finding(
                lambda: Candidates(self._request, finder, lists_all=lists_all)
            )
        finally:
            self._listed_at = time.monotonic()

    def _choosing(self, places: dict[Device, Place], is_last: bool) -> Steps[list[Device]]:
        """The best devices, or none unless enough of them suit."""
        unsettled = {}
        if self._request.nvlink:
            everyone = [*places, *self._candidates.nameless]
            yield from self._chooser.following([*filter(self._may_fit, everyone)])
        is_of_a_holder = cache(partial(self._ledger.is_of_a_holder, self._candidates.everywhere))
        for gpu, place in places.items():
            bookings = self._bookings(gpu)
            if bookings is None and self._verdicts.get(gpu) is _CLAIMED:
                continue  # Most looks of a long wait end here.
            is_behind = self._is_behind[gpu] = bool(self._ledger.count_ahead(place, 1))
            if bookings is None or (is_behind and not is_of_a_holder()):
                self._verdicts[gpu] = _AWAITED if is_behind else _CLAIMED
                self._judged.pop(gpu, None)
                continue
            if self._is_due(gpu, bookings, is_last):
                unsettled[gpu] = bookings
        yield from self._judging(unsettled)
        verdicts = ((gpu, self._verdicts[gpu]) for gpu in places)
        rooms = {gpu: verdict.room for gpu, verdict in verdicts if not verdict.obstacle}
        return (yield from self._chooser.choosing(rooms))

    def _is_due(self, gpu: Device, bookings: list[Hold], is_last: bool) -> bool:
        """Whether to ask the driver again. The budget waits for a holder to leave."""
        now = time.monotonic()
        if gpu not in self._judged or {*bookings} != {*self._judged[gpu][0]}:
            self._changed_at[gpu] = now
            return True
        is_settled = now > self._changed_at.get(gpu, now) + _GRACE and not is_last
        interval = max(_ASK_DRIVER_EVERY, affordable_interval(gpu) if is_settled else 0)
        if is_settled and gpu in self._watched:
            interval = max(interval, self._watch_every)
        return now > self._judged[gpu][1] + interval

    def _securing(self, chosen: list[Device]) -> Steps[bool]:
        """Posts the holds, and keeps them if the devices still suit now that all can see them."""
        ledger, places = self._ledger, self._candidates.places
        sizes = {
            places[gpu]: (
                self._request.booked_of(self._totals[gpu]),
                own_baseline(self._conditions[gpu], self._candidates.knows_pids),
            )
            for gpu in chosen
        }
        is_overtaken = any(map(self._is_overtaken, chosen))
        asked_at = min(self._conditions[gpu].asked_at for gpu in chosen)
        if not is_overtaken and ledger.hold(sizes, asked_at):
            # Before the driver is read, so that a booker who leaves meanwhile still counts.
            bookings = {gpu: each for gpu in chosen if (each := self._bookings(gpu)) is not None}
            if len(bookings) == len(chosen):
                yield from self._judging(bookings)
                is_met = not any(self._verdicts[gpu].obstacle for gpu in chosen)
                if is_met and ledger.locks.is_current():
                    return True
        ledger.let_go()
        ledger.follow_folder()
        return False

    def _is_overtaken(self, gpu: Device) -> bool:
        """Without this, a burst of claims would all post their holds, and all step back."""
        if (bookings := self._bookings(gpu)) is None:
            return True
        condition, knows_pids = self._conditions[gpu], self._candidates.knows_pids
        return bool(judge(self._request, condition, bookings, knows_pids).obstacle)

    def _bookings(self, gpu: Device) -> list[Hold] | None:
        """Those that this claim would share the device with, or None if claims rule it out."""
        place = self._candidates.places[gpu]
        if self._request.is_shared:
            return self._ledger.bookings(place)
        return None if self._ledger.is_held(place) else []

    def _judging(self, bookings: dict[Device, list[Hold]]) -> Steps[None]:
        yield from self._reading(bookings, lists=2 if any(bookings.values()) else 1)
        for gpu, holds in bookings.items():
            condition, knows_pids = self._conditions[gpu], self._candidates.knows_pids
            self._verdicts[gpu] = judge(self._request, condition, holds, knows_pids)
            self._judged[gpu] = holds, time.monotonic()

    def _reading(self, gpus: Collection[Device], lists: int) -> Steps[None]:
        if not gpus:
            return
        found = yield from self._reader.reading(gpus, lists)
        self._conditions |= found
        for gpu, each in found.items():
            if not each.fault:
                self._capacities[gpu], self._totals[gpu] = each.capacity or 0, each.total
        request, candidates = self._request, self._candidates
        if sum(map(self._may_fit, [*candidates.places, *candidates.nameless])) < request.count:
            sizes = "".join(f"\n  {gpu} {self._capacity_of(gpu)}" for gpu in self._capacities)
            raise ValueError(f"A claim of {request} can never be met:{sizes}")

    def _capacity_of(self, gpu: Device) -> str:
        if size := self._capacities[gpu]:
            return f"has {format_size(size)} ({size} bytes) to give. Ask for less."
        place = self._candidates.places.get(gpu)
        if place and place.is_mig_parent:
            return "is in MIG mode, and does not tell its memory. Name one of its slices."
        return "does not tell its memory. Claim it without a size."

    def _check_not_booked_for_us(self) -> None:
        request, places, ruled_out = self._request, self._candidates.places, []
        for gpu, place in places.items():
            if booked := self._ledger.booked_for_us(place):
                rest = self._capacities.get(gpu, math.inf) - booked
                if not 0 < request.booked_of(self._totals[gpu]) <= rest:
                    ruled_out.append(f"{format_size(booked)} of {gpu}")
        if len(places) + len(self._candidates.nameless) - len(ruled_out) < request.count:
            raise ValueError(
                f"A claim of {request} can never be met: this program runs under `gpuprobe run "
                f"--share`, which has booked {name_some(ruled_out)}, and a claim comes on top of "
                "that. Drop --share there, or this claim."
            )

    def _check_faults(self) -> None:
        request, now = self._request, time.monotonic()
        sound = sum(not self._verdicts[gpu].is_fault for gpu in self._candidates.places)
        self._last_sound = now if sound >= request.count else min(self._last_sound, now)
        if now - self._last_sound > request.patience_with_faults:
            raise GpuProbeError(f"Could not claim {request}, as too few work:{self._explain()}")

    def _may_fit(self, gpu: Device) -> bool:
        return self._capacities.get(gpu, math.inf) >= self._request.needed_of(self._totals[gpu])

    def _queue_up(self) -> None:
        """Keeps later claims off the devices, but only if the end of claims can meet this one.

        Otherwise a claim that waits for a broken GPU, or for a stranger's job, would keep all the
        other GPUs idle.
        """
        now, hopeful, places = time.monotonic(), [], self._candidates.places
        for gpu in places:
            verdict = self._verdicts[gpu]
            if self._may_fit(gpu) and (verdict.may_clear or not verdict.obstacle):
                self._hopeful_until[gpu] = now + _GRACE
            if now < self._hopeful_until.get(gpu, 0):
                hopeful.append(gpu)
        hopeful = self._chooser.linkable(hopeful)
        queued = hopeful if len(hopeful) >= self._request.count else []
        self._watched = [gpu for gpu in places if gpu not in queued]
        self._ledger.wait_for(
            [places[gpu] for gpu in queued],
            self._request.count,
            map(places.__getitem__, self._watched),
        )

    def _pause(self) -> float:
        """The back of a line looks less often, which leaves the processor to its front."""
        places, pauses = self._candidates.places, []
        # A line in which one waits for seconds is not held up by a longer pause.
        stretch = min(max(1, 2 * (time.monotonic() - self._began)), _MOST_STRETCH)
        if self._watched:
            ahead = self._ledger.count_watchers(places[self._watched[0]], _LONG_WATCH)
            self._watch_every = ahead * stretch * _ASK_DRIVER_EVERY
            pauses.append(self._watch_every)
        if queued := [gpu for gpu in places if gpu not in self._watched]:
            is_behind = all(self._is_behind[gpu] for gpu in queued)
            ahead = self._ledger.count_ahead(places[queued[0]], _LONG_LINE) if is_behind else 0
            pauses.append(_LOOK_EVERY * stretch * max(ahead / 2, bool(ahead)))
        return max(_LOOK_EVERY, min(pauses, default=0))

    def _explain(self) -> str:
        text = ""
        for gpu, place in self._candidates.places.items():
            holders = identify(read_holds(self._ledger.locks, place.conflicts))
            reasons = [f"claimed by {name_some(holders)}"] if holders else []
            verdict = self._verdicts[gpu]
            if not (holders and verdict is _CLAIMED):
                reasons.append(verdict.obstacle or "available")
            text += f"\n  {gpu}: {'; '.join(reasons)}"
        for gpu in self._candidates.nameless:
            text += f"\n  {gpu}: it is lost or not answering"
        return text
