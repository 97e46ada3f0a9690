"""What a health check gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Final, Literal

from .._devices.device import Device, known_name, known_uuid
from .._devices.selection import PerDevice
from .._display import TableRow, as_html, table
from .._metric_names import MetricName
from ..errors import NEEDS_ROOT
from .codes import Code

Status = Literal["ok", "warning", "failing"]
Severity = Literal["note", "warning", "failing"]

OK: Final = "ok"
NOTE: Final = "note"
WARNING: Final = "warning"
FAILING: Final = "failing"
STATUSES: tuple[Status, ...] = (OK, WARNING, FAILING)


def worst(severities: Iterable[Severity | Status]) -> Status:
    """The status that these severities or statuses add up to. A note leaves it ok."""
    found = {*severities}
    return FAILING if FAILING in found else WARNING if WARNING in found else OK


# Released pickles call these classes with no arguments, which SimpleNamespace allows.
@dataclass(init=False)
class Finding(SimpleNamespace):
    """`code` is stable, `message` says what was read, and `action` what to do.

    `severity` is "failing", "warning" or "note".
    """

    code: Code
    severity: Severity
    message: str
    action: str

    def __str__(self) -> str:
        return f"{self.severity} [{self.code}]: {self.message} {self.action}"


@dataclass(init=False)
class Health(SimpleNamespace):
    """One device's verdict. `status` is "ok", "warning" or "failing".

    `findings` has the gravest first. `unchecked` gives, by code, why a check could not be made.
    `readings` has the metrics that were read, which for a MIG slice are its parent's.
    """

    device: Device
    nvml_index: int | None
    status: Status
    findings: tuple[Finding, ...]
    unchecked: dict[Code, str]
    readings: dict[MetricName, float]

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON. It does not ask the driver."""
        return {
            "nvml_index": self.nvml_index,
            "uuid": known_uuid(self.device),
            "name": known_name(self.device),
            "status": self.status,
            "findings": [dict(vars(finding)) for finding in self.findings],
            "unchecked": dict(self.unchecked),
            "readings": dict(self.readings),
        }

    def __repr__(self) -> str:
        return "\n".join([*_verdict_lines(self), *(f"  {n}" for n in _unchecked_lines([self]))])

    def _repr_html_(self) -> str:
        verdict = str(self.device), self.status, self.findings
        return as_html([*verdict_table([verdict]), *_unchecked_lines([self])])


def verdict_table(verdicts: Iterable[tuple[str, str, Sequence[Finding]]]) -> list[TableRow]:
    """For a notebook, where cells can wrap. A verdict is a place, its status and its findings."""
    rows = [["", "Status", "Finding", "What was read", "What to do"]]
    for place, status, findings in verdicts:
        found = [[f"{f.code} ({f.severity})", f.message, f.action] for f in findings]
        first, *others = found or [["", "", ""]]
        rows += [[place, status, *first], *(["", "", *cells] for cells in others)]
    return table(rows if any(row[2] for row in rows[1:]) else [row[:2] for row in rows], "left")


def _verdict_lines(health: Health) -> list[str]:
    return [f"{health.device}: {health.status}", *(f"  {each}" for each in health.findings)]


def _unchecked_lines(verdicts: Iterable[Health]) -> Iterator[str]:
    """Each code once. A GPU that gave no reading has a finding which says so."""
    read = {str(each.nvml_index): each for each in verdicts if each.readings}
    by_gpus: dict[tuple[str, ...], list[str]] = {}
    for code in dict.fromkeys(code for each in read.values() for code in each.unchecked):
        gpus = tuple(index for index, each in read.items() if code in each.unchecked)
        needs_root = NEEDS_ROOT in read[gpus[0]].unchecked[code]
        by_gpus.setdefault(gpus, []).append(code + " (needs root)" * needs_root)
    for gpus in sorted(by_gpus, key=len, reverse=True):
        where = f" on NVML GPU {', '.join(gpus)}" * (len(gpus) < len(read))
        yield f"not checked{where}: {', '.join(by_gpus[gpus])}"


class HealthReport(PerDevice[Health]):
    """A Health for each device. Its own `findings` are about the machine as a whole."""

    findings: tuple[Finding, ...] = ()

    @property
    def status(self) -> Status:
        """The worst of them."""
        return worst([*(each.status for each in self), *(each.severity for each in self.findings)])

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        findings = [dict(vars(finding)) for finding in self.findings]
        devices = [each.to_dict() for each in self]
        return {"status": self.status, "findings": findings, "devices": devices}

    def __repr__(self) -> str:
        verdicts = (line for each in self for line in _verdict_lines(each))
        return "\n".join([*verdicts, *map(str, self.findings), *_unchecked_lines(self)])

    def _repr_html_(self) -> str:
        places = zip(self._selection.names, self, strict=True)
        verdicts = [(place, each.status, each.findings) for place, each in places]
        if self.findings:
            verdicts.append(("The machine", self.status, self.findings))
        return as_html([*verdict_table(verdicts), *_unchecked_lines(self)])
