"""From one GPU's readings, and the failures among them, to its Health."""

from __future__ import annotations

from .. import _core
from ..errors import (
    DRIVER_TIMEOUT,
    IMPOSSIBLE,
    INVALID_ARGUMENT,
    LOST,
    NO_PERMISSION,
    SILENT,
    is_lacking,
)
from .results import FAILING, NOTE, WARNING, Finding, Health, worst
from .rules import FAILING_METRICS, HEALTH_METRICS, RULES, judge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._devices.device import Device

_XID = "Look for an Xid line in `dmesg`"
_GRAVEST = (FAILING, WARNING, NOTE)
_CHECKS_OF = {name: [rule.code for rule in RULES if name in rule.needs] for name in HEALTH_METRICS}


def assess(device: Device, values: Sequence[float], statuses: Sequence[int]) -> Health:
    """Both are by HEALTH_METRICS, and of the parent if the device is a MIG slice."""
    readings = dict(zip(HEALTH_METRICS, values, strict=True))
    failures = {name: s for name, s in zip(HEALTH_METRICS, statuses, strict=True) if s}
    unchecked: dict[str, str] = {}
    faults = []
    for name, failure in failures.items():
        del readings[name]
        unchecked |= dict.fromkeys(_CHECKS_OF[name], _excuse(device, name, failure))
    if not readings or not all(map(is_lacking, failures.values())):
        faults = _of_failures(device, failures, bool(readings))
        if impossible := [name for name, failure in failures.items() if failure == IMPOSSIBLE]:
            faults.append(_of_impossible(impossible))
    findings = tuple(sorted(faults + judge(readings), key=lambda f: _GRAVEST.index(f.severity)))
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


def _of_impossible(metrics: list[str]) -> Finding:
    """Only a note, since virtualisation layers give such figures for healthy GPUs."""
    return Finding(
        code="impossible_reading",
        severity=NOTE,
        message=f"The driver gave figures that cannot be true for: {', '.join(metrics)}.",
        action=f"Unless a quota or vGPU layer is in use, the GPU may be failing. {_XID}.",
    )


def _of_failures(device: Device, failures: dict[str, int], has_readings: bool) -> list[Finding]:
    def finding(code: str, severity: str, message: str, action: str) -> list[Finding]:
        return [Finding(code=code, severity=severity, message=message, action=action)]

    statuses = {*failures.values()}
    if lost := sorted(statuses.intersection(LOST)):
        code = _core.make_error(lost[0], "check the health", device).code
        message = f"It has fallen off the bus or needs a reset (NVML error {code})."
        return finding("lost", FAILING, message, f"{_XID}, then reset the GPU or reboot.")
    if statuses & {SILENT, DRIVER_TIMEOUT}:
        action = f"Check again with a longer timeout. If it stays silent: {_XID}, then reboot."
        return finding("not_answering", FAILING, "The driver gave no answer in time.", action)
    faults = {name: status for name, status in failures.items() if _is_fault(status)}
    if has_readings:
        # Otherwise a fault in these reads would turn a failing GPU into a healthy one.
        for name in FAILING_METRICS:
            if name in faults:
                message = f"The gravest checks were not made. {_excuse(device, name, faults[name])}"
                return finding("check_failed", WARNING, message, "Check again.")
        return []
    if faults:
        return [unreadable(_core.make_error(min(faults.values()), "check the health", device))]
    message = "The driver gives this process none of its readings, so nothing was checked."
    return finding("nothing_checked", NOTE, message, "Check from the host, or as root.")


def _is_fault(status: int) -> bool:
    """Healthy GPUs give the others: behind a virtualisation layer, or to an unprivileged user."""
    return not is_lacking(status) and status not in (INVALID_ARGUMENT, NO_PERMISSION, IMPOSSIBLE)


def _excuse(device: Device, metric: str, status: int) -> str:
    if is_lacking(status):
        return f"This card or driver does not give {metric}."
    return str(_core.make_error(status, f"read {metric}", device.parent or device))
