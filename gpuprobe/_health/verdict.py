"""From one GPU's readings, and the failures among them, to its Health."""

from __future__ import annotations

from .. import _core
from ..errors import DRIVER_TIMEOUT, LOST, NO_PERMISSION, SILENT, is_lacking
from .results import FAILING, NOTE, Finding, Health, worst
from .rules import HEALTH_METRICS, RULES, judge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._devices.device import Device

_XID = "Look for an Xid line in `dmesg`"


def assess(device: Device, values: Sequence[float], statuses: Sequence[int]) -> Health:
    """Both are by HEALTH_METRICS, and of the parent if the device is a MIG slice."""
    failures = {name: s for name, s in zip(HEALTH_METRICS, statuses, strict=True) if s}
    readings = {n: v for n, v in zip(HEALTH_METRICS, values, strict=True) if n not in failures}
    findings = (*_of_failures(device, {*failures.values()}, bool(readings)), *judge(readings))
    unchecked = {
        rule.code: _excuse(device, name, failures[name])
        for rule in (RULES if failures else ())
        for name in rule.needs
        if name in failures
    }
    status = worst(finding.severity for finding in findings)
    return Health(
        device=device,
        nvml_index=_core.last_index(device),
        status=status,
        findings=findings,
        unchecked=unchecked,
        readings=readings,
    )


def unreadable(cause: object) -> Finding:
    action = "Run `gpuprobe doctor` there."
    return Finding(code="unreadable", severity=FAILING, message=str(cause), action=action)


def _of_failures(device: Device, statuses: set[int], has_readings: bool) -> list[Finding]:
    def finding(code: str, severity: str, message: str, action: str) -> list[Finding]:
        return [Finding(code=code, severity=severity, message=message, action=action)]

    if lost := sorted(statuses.intersection(LOST)):
        code = _core.make_error(lost[0], "check the health", device).code
        message = f"It has fallen off the bus or needs a reset (NVML error {code})."
        return finding("lost", FAILING, message, f"{_XID}, then reset the GPU or reboot.")
    if statuses & {SILENT, DRIVER_TIMEOUT}:
        action = f"Check again with a longer timeout. If it stays silent: {_XID}, then reboot."
        return finding("not_answering", FAILING, "The driver gave no answer in time.", action)
    if has_readings:
        return []
    if faults := sorted(s for s in statuses if not is_lacking(s) and s != NO_PERMISSION):
        return [unreadable(_core.make_error(faults[0], "check the health", device))]
    message = "The driver gives this process none of its readings, so nothing was checked."
    return finding("nothing_checked", NOTE, message, "Check from the host, or as root.")


def _excuse(device: Device, metric: str, status: int) -> str:
    if is_lacking(status):
        return f"This card or driver does not give {metric}."
    return str(_core.make_error(status, f"read {metric}", device.parent or device))
