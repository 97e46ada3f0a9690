"""Health from a sampler's last readings, for callers that must never wait for the driver."""

from __future__ import annotations

from collections.abc import Mapping

from .._devices.device import Device
from .._sampling.sampler import LastReading
from ..errors import SILENT
from .peers import PeerLinks
from .results import Health
from .rules import HEALTH_METRICS
from .verdict import assess


def assess_sampled(
    device: Device, readings: Mapping[str, LastReading], peers: PeerLinks | None = None
) -> Health:
    """`readings` and `peers` are of the parent, if the device is a MIG slice."""
    needed = [readings[name] for name in HEALTH_METRICS]
    statuses = [SILENT if each.is_hung else each.status for each in needed]
    return assess(device, [each.value for each in needed], statuses, peers)
