"""A GPU's NVLinks beside those of its peers: the machine's other GPUs of the same model.

On its own, a GPU whose links are all down looks like a card that has no bridge.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from .. import _core
from .._catalog import plan_for
from .._devices.device import Device, known_name, known_uuid
from .._devices.facts import FactQuery, Facts
from .._devices.inventory import Lister
from .._faults import is_lacking
from ..errors import SILENT, GpuProbeError
from .advice import LINKS
from .results import WARNING, Finding

LINK_METRICS = ("nvlinks_up", "nvlinks_down", "nvlinks_to_switch")
# Seconds for the peers to answer. The longer wait follows only if too few have.
_BRIEF, _LONGER = 0.05, 0.25


class Links(NamedTuple):
    """One GPU's counts. `to_switch` is None where the driver does not tell."""

    up: int
    down: int
    to_switch: int | None

    @property
    def is_complete(self) -> bool:
        return bool(self.up) and not self.down


class PeerLinks(NamedTuple):
    """How many links a GPU should have up, if it has some and if it has none.

    Peers that are bridged in pairs show nothing: a card may have any number of bridges.
    """

    if_some: int = 0
    if_none: int = 0


def links_in(
    metrics: Sequence[str], values: Sequence[float], statuses: Sequence[int]
) -> Links | None:
    """None if they could not be read. A driver may call links that are down unsupported."""
    places = [metrics.index(name) for name in LINK_METRICS]
    if (status := statuses[places[0]]) and not is_lacking(status):
        return None
    up, down, to_switch = (None if statuses[at] else int(values[at]) for at in places)
    return Links((to_switch or 0) if up is None else up, down or 0, to_switch)


def compare(own: Links, peers: PeerLinks) -> list[Finding]:
    expected = peers.if_some if own.up else peers.if_none
    if own.is_complete or own.up >= expected:
        return []
    count = f"Only {own.up} of its NVLinks are" if own.up else "None of its NVLinks is"
    message = f"{count} up, where another GPU of its model has {expected}."
    return [Finding(code="nvlink_down", severity=WARNING, message=message, action=LINKS)]


def read_peers(
    gpus: Collection[Device], known: Mapping[Device, Links | None], seconds: float = _LONGER
) -> dict[Device, PeerLinks]:
    """For each of these whole GPUs that has a peer which answers. `known` are not asked again."""
    peers = _find_peers(gpus)
    everyone = dict.fromkeys(peer for each in peers.values() for peer in each)
    found = {**known, **_ask([gpu for gpu in everyone if gpu not in known], seconds)}
    implied = _implied_by({gpu: links for gpu in everyone if (links := found[gpu])})
    return {
        gpu: PeerLinks(max(each.if_some for each in heard), max(each.if_none for each in heard))
        for gpu in peers
        if (heard := [implied[peer] for peer in peers[gpu] if peer in implied])
    }


def _find_peers(gpus: Collection[Device]) -> dict[Device, list[Device]]:
    """MIG mode turns a GPU's links off, so such a GPU has no peer and is none."""
    named = {gpu: uuid for gpu in gpus if (uuid := known_uuid(gpu))}
    by_model: dict[str | None, list[Device]] = {}
    if named:
        with suppress(GpuProbeError):  # The GPUs' own readings tell of a driver that fails.
            machine = Lister(_core.PATIENCE).inventory([*named.values()])
            for gpu, entry in zip(machine.gpus, machine.listing.gpus, strict=True):
                if entry.name and not (entry.status or entry.mig_enabled):
                    by_model.setdefault(known_name(gpu), []).append(gpu)
    return {
        gpu: [peer for peer in alike if peer != gpu]
        for gpu in named
        if gpu in (alike := by_model.get(known_name(gpu), []))
    }


def _ask(gpus: Sequence[Device], seconds: float) -> dict[Device, Links | None]:
    found: dict[Device, Links | None] = {}
    silent = tuple(gpus)
    for wait in (_BRIEF, min(seconds, _LONGER)):
        if 2 * len(silent) <= len(gpus) or any(each and each.up for each in found.values()):
            break
        readout = plan_for(LINK_METRICS)[1].post(silent, skips_hung=True)
        readout.wait(wait)
        answers = dict(zip(silent, readout.answers(), strict=True))
        found |= {gpu: links_in(LINK_METRICS, a.values, a.statuses) for gpu, a in answers.items()}
        silent = tuple(gpu for gpu in silent if SILENT in answers[gpu].statuses)
    return found


def _implied_by(links: Mapping[Device, Links]) -> dict[Device, PeerLinks]:
    """What each GPU's links show that its peers should have."""
    queries = {
        gpu: FactQuery("nvlink_ends", gpu, given=each.up)
        for gpu, each in links.items()
        if each.up and not each.to_switch
    }
    facts = Facts(queries.values(), remember=True)
    facts.readout.wait(_LONGER)
    implied = dict.fromkeys(links, PeerLinks())
    for gpu, each in links.items():
        ends = {*filter(None, facts[queries[gpu]].value)} if gpu in queries else set()
        if each.to_switch or any(end.upper().startswith("FFFF") for end in ends):
            implied[gpu] = PeerLinks(each.up * each.is_complete, each.up)
        elif len(ends) > 1:
            # A board that joins its GPUs directly. With all links up, it may be a bridge for four.
            implied[gpu] = PeerLinks(each.up, 0) if each.is_complete else PeerLinks(0, each.up)
    return implied
