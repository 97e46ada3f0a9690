"""A health check, read by the GPUs' workers."""

from __future__ import annotations

from collections.abc import Sequence

from .._catalog import plan_for
from .._core import check_seconds, make_error
from .._devices.cuda_view import Finder
from .._devices.device import Device
from .._devices.lookup import Devices, reusable
from .._devices.selection import Selection, select, wholes_of
from .._faults import HOSTS, fault_of
from .._waiting import ENDLESS, Deadline
from .._waiting.steps import Steps, finding, run
from ..errors import GpuProbeError
from .peers import links_in, read_peers
from .results import FAILING, Finding, Health, HealthReport
from .rules import HEALTH_METRICS
from .verdict import assess

_SHORTEST = 0.1  # Seconds. With less, a healthy GPU would be found not to answer.


def health(
    devices: Devices = None, timeout: float | None = 5, *, expect: int | None = None
) -> HealthReport:
    """Check whether GPUs are fit for work. It only reads, and a MIG slice answers for its parent.

    Args:
        devices: Devices as `gpuprobe.device` takes them; by default the visible ones.
        timeout: Seconds after which a GPU that has not answered is "failing".
        expect: How many GPUs the machine should have. With fewer, the report is "failing".

    Returns:
        A status and findings for each device. If a sick GPU leaves it unknown which are visible,
        the report has every GPU and no ordinals, so iterate over it.

    Raises:
        GpuProbeError: If the devices cannot be found; HostError if the host keeps it from checking.
    """
    if timeout is not None:
        timeout = max(check_seconds("timeout", timeout), _SHORTEST)
    return run(checking_health(devices, Finder(timeout), expect))


def checking_health(
    devices: Devices, finder: Finder, expect: int | None = None, reading: Deadline | None = None
) -> Steps[HealthReport]:
    """`reading` is for a caller that gives the reads less time than the listing."""
    if expect is not None and (type(expect) is not int or expect < 1):
        raise ValueError(f"`expect` is a number of GPUs, 1 or more, not {expect!r:.80}.")
    devices = reusable(devices)
    selection = yield from finding(lambda: _select(devices, finder))
    check, deadline = Check(selection.devices), reading or finder.deadline
    yield check.readout, deadline.left()
    report = HealthReport(selection, check.collect(deadline.left()))
    if expect and (found := len(finder.inventory().gpus)) < expect:
        message = f"The driver lists {found} of the {expect} GPUs that are expected."
        action = "See `lspci` and `dmesg` for the others, and reboot."
        report.findings = (
            Finding(code="gpus_missing", severity=FAILING, message=message, action=action),
        )
    return report


def _select(devices: Devices, finder: Finder) -> Selection:
    """A sick GPU can leave it unknown which are visible, and that is when a report is needed."""
    try:
        return select(devices, finder)
    except GpuProbeError:
        if devices is not None or not (machine := finder.inventory()).doubt():
            raise
        return Selection(tuple(machine.gpus), finder.numbering())


class Check:
    """Making one posts its reads, so that a caller can wait once for them and for others."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices, self._wholes = devices, wholes_of(devices)
        self.readout = plan_for(HEALTH_METRICS)[1].post(self._wholes)

    def collect(self, seconds: float = ENDLESS) -> list[Health]:
        """Where a GPU lacks links, it waits a moment for its peers, and less as `seconds` end."""
        by_gpu = dict(zip(self._wholes, self.readout.answers(), strict=True))
        for gpu, answers in by_gpu.items():
            for status in {*answers.statuses}:
                if fault_of(status, gpu) == HOSTS:
                    raise make_error(status, "check the health", gpu)
        links = {gpu: links_in(HEALTH_METRICS, a.values, a.statuses) for gpu, a in by_gpu.items()}
        lacking = [gpu for gpu, each in links.items() if each and not each.is_complete]
        peers = read_peers(lacking, links, seconds) if lacking else {}
        wholes = ((device, device.parent or device) for device in self._devices)
        return [
            assess(device, by_gpu[gpu].values, by_gpu[gpu].statuses, peers.get(gpu))
            for device, gpu in wholes
        ]
