"""Readings for asyncio. The GPUs' workers make the calls and wake the loop, which never blocks.

A timeout here counts time for which the process was suspended. A blocking call's does not.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar, overload

from . import _core
from ._catalog import choose_metrics
from ._devices.cuda_view import Finder
from ._devices.lookup import DeviceLike, Devices, find_device
from ._devices.selection import PerDevice
from ._metric_names import MetricName, MetricNames
from ._sampling.snapshot import Snapshot, taking_snapshot
from ._sampling.values import reading
from ._sampling.wait import waiting_for_memory
from ._waiting.steps import Steps, finding

if TYPE_CHECKING:
    from ._claims.async_block import AsyncClaim

T = TypeVar("T")

__all__ = ["claim", "read", "snapshot", "wait_for_memory"]


async def read(
    metric: MetricName,
    device: DeviceLike = 0,
    timeout: float | None = None,
    max_age: float | None = None,
) -> float:
    """Read one metric of one device.

    Args:
        metric: A name from `gpuprobe.CATALOG`.
        device: A device as `gpuprobe.device` takes it.
        timeout: Seconds to wait for the driver; by default for ever.
        max_age: Seconds for which an earlier value may be given again.

    Returns:
        The value, in the catalog's unit.

    Raises:
        GpuProbeError: If the reading fails; DriverTimeoutError after `timeout`.
    """
    names, finder = choose_metrics([metric]), Finder(timeout, may_block=False)
    gpu = await _run(finding(lambda: find_device(device, finder)))
    if max_age is not None and (value := _core.recent(gpu, metric, max_age)) is not None:
        return value
    return (await _run(reading(gpu, names, finder.deadline.left())))[0]


async def snapshot(
    metrics: MetricNames | None = None,
    devices: Devices = None,
    timeout: float | None = None,
    max_age: float | None = None,
) -> Snapshot:
    """As `gpuprobe.snapshot`, with the same arguments, result and errors."""
    finder = Finder(timeout, may_block=False)
    return await _run(taking_snapshot(metrics, devices, finder, max_age))


@overload
async def wait_for_memory(  # type: ignore[overload-overlap]  # A str is iterable too.
    device: DeviceLike,
    free: float | str,
    timeout: float | None = None,
    *,
    stable_for: float = 0,
    interval: float = 0.02,
) -> int: ...
@overload
async def wait_for_memory(
    device: Iterable[DeviceLike],
    free: float | str,
    timeout: float | None = None,
    *,
    stable_for: float = 0,
    interval: float = 0.02,
) -> PerDevice[int]: ...
async def wait_for_memory(
    device: DeviceLike | Iterable[DeviceLike],
    free: float | str,
    timeout: float | None = None,
    *,
    stable_for: float = 0,
    interval: float = 0.02,
) -> int | PerDevice[int]:
    """As `gpuprobe.wait_for_memory`, with the same arguments, result and errors."""
    steps = waiting_for_memory(device, free, timeout, stable_for, interval, may_block=False)
    return await _run(steps)


def claim(
    count: int = 1,
    free: float | str | None = None,
    *,
    share: bool = False,
    nvlink: bool = False,
    devices: Devices = None,
    timeout: float | None = None,
) -> AsyncClaim:
    """As `gpuprobe.claim`, with the same arguments, result and errors, for `async with`."""
    from ._claims.async_block import AsyncClaim
    from ._claims.request import Request

    return AsyncClaim(Request(count, free, share, devices, timeout, nvlink))


async def _run(steps: Steps[T]) -> T:
    from ._waiting.loop import run_on_loop  # By now the program has imported asyncio itself.

    return await run_on_loop(steps)
