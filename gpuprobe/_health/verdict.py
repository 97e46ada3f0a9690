"""From one GPU's readings, and the failures among them, to its Health."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .. import _core
from .._devices.device import Device
from .._faults import FAILED, HOSTS, LOST, UNANSWERED, UNTRUE, fault_of, is_lacking
from ..errors import GpuProbeError
from .advice import reconcile
from .codes import Code
from .peers import PeerLinks, compare, links_in
from .results import FAILING, NOTE, WARNING, Finding, Health, Severity, worst
from .rules import FAILING_METRICS, HEALTH_METRICS, RULES, judge

_XID = "Look for an Xid line in `dmesg`"
_NO_PEER = "No link is up, and it could not be compared with another GPU of its model."
_GRAVEST = (FAILING, WARNING, NOTE)
_CHECKS_OF = {name: [rule.code for rule in RULES if name in rule.needs] for name in HEALTH_METRICS}


def assess(
    device: Device, values: Sequence[float], statuses: Sequence[int], peers: PeerLinks | None
) -> Health:
    """The sequences are by HEALTH_METRICS. All is of the parent if the device is a MIG slice."""
    readings = dict(zip(HEALTH_METRICS, values, strict=True))
    failures = {name: s for name, s in zip(HEALTH_METRICS, statuses, strict=True) if s}
    unchecked: dict[Code, str] = {}
    for name, failure in failures.items():
        del readings[name]
        unchecked |= dict.fromkeys(_CHECKS_OF[name], _why_unread(device, name, failure))
    found = judge(readings)
    if readings.keys() == {"confidential_not_ready"}:  # The machine's: the GPU itself gave none.
        readings = {}
    if not readings or not all(map(is_lacking, failures.values())):
        found = _of_failures(device.parent or device, failures, bool(readings)) + found
    links = links_in(HEALTH_METRICS, values, statuses)
    if links and readings and not any(each.code == "nvlink_down" for each in found):
        if not (peers or links.up):
            unchecked.setdefault("nvlink_down", _NO_PEER)
        elif peers and (missing := compare(links, peers)):
            found += missing
            unchecked.pop("nvlink_down", None)
    reconcile(found)
    findings = tuple(sorted(found, key=lambda f: _GRAVEST.index(f.severity)))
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


def nothing_checked(cause: object, action: str) -> Finding:
    return _finding("nothing_checked", NOTE, str(cause), action)


def _finding(code: Code, severity: Severity, message: str, action: str) -> Finding:
    return Finding(code=code, severity=severity, message=message, action=action)


def _of_failures(gpu: Device, failures: dict[str, int], has_readings: bool) -> list[Finding]:
    by_fault: dict[int, dict[str, int]] = {}
    for name, status in failures.items():
        by_fault.setdefault(fault_of(status, gpu), {})[name] = status

    def error(fault: int) -> GpuProbeError:
        return _core.make_error(min(by_fault[fault].values()), "check the health", gpu)

    if LOST in by_fault:
        message = f"It has fallen off the bus or needs a reset (NVML error {error(LOST).code})."
        return [_finding("lost", FAILING, message, f"{_XID}, then reset the GPU or reboot.")]
    if HOSTS in by_fault:
        return [nothing_checked(error(HOSTS), "Then check again.")]
    if UNANSWERED in by_fault:
        action = f"Check again with a longer timeout. If it stays silent: {_XID}, then reboot."
        return [_finding("not_answering", FAILING, "The driver gave no answer in time.", action)]

    findings: list[Finding] = []
    if has_readings:
        findings += _of_failed_reads(gpu, by_fault.get(FAILED, {}))
    elif FAILED in by_fault:
        findings.append(unreadable(error(FAILED)))
    else:
        message = "The driver gives this process none of its readings, so nothing was checked."
        findings.append(nothing_checked(message, "Check from the host, or as root."))
    if UNTRUE in by_fault:  # Only a note, since virtualisation layers give such figures too.
        names = ", ".join(by_fault[UNTRUE])
        message = f"The driver gave figures that cannot be true for: {names}."
        action = f"Unless a quota or vGPU layer is in use, the GPU may be failing. {_XID}."
        findings.append(_finding("impossible_reading", NOTE, message, action))
    return findings


def _of_failed_reads(gpu: Device, failed: dict[str, int]) -> Iterator[Finding]:
    # Otherwise a fault in these reads would turn a failing GPU into a healthy one.
    if name := next((name for name in FAILING_METRICS if name in failed), None):
        message = f"The gravest checks were not made. {_why_unread(gpu, name, failed[name])}"
        yield _finding("check_failed", WARNING, message, "Check again.")
    # Sound cards give errors for some sensors that they lack, but every card has a thermometer.
    sensors = (name for name in failed if name not in FAILING_METRICS)
    if broken := [name for name in sensors if name == "temperature" or _core.has_worked(gpu, name)]:
        message = f"It no longer gives {', '.join(broken)} (NVML error {failed[broken[0]]})."
        action = f"If that stays so, reload the driver or reboot. {_XID}."
        yield _finding("sensor_failed", WARNING, message, action)


def _why_unread(device: Device, metric: str, status: int) -> str:
    if is_lacking(status):
        return f"This card or driver does not give {metric}."
    return str(_core.make_error(status, f"read {metric}", device.parent or device))
