"""One health report for a whole job."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._devices.device import known_name, known_uuid
from .._devices.lookup import Devices
from .._display import as_html
from .._health.checking import health
from .._health.results import OK, STATUSES, Finding, Health, Status, verdict_table, worst
from .._health.verdict import nothing_checked, unreadable
from ..errors import GpuProbeError, HostError
from ._gathering import Row, place_of, rows_by_gpu


@dataclass(frozen=True)
class JobHealth:
    """`rows` has each GPU once: `Health.to_dict()`, with its `host` and the `ranks` that see it."""

    rows: list[Row]

    @property
    def status(self) -> Status:
        """The worst of all the GPUs'."""
        return worst(row["status"] for row in self.rows)

    @property
    def faults(self) -> list[Row]:
        """The rows that are not ok."""
        return [row for row in self.rows if row["status"] != OK]

    def __repr__(self) -> str:
        lines = [self._headline()]
        for row in self.faults:
            lines.append(f"{place_of(row)}: {row['status']}")
            lines += [f"  {Finding(**finding)}" for finding in row["findings"]]
        for row in self._unread():
            lines += [f"{place_of(row)}: {Finding(**finding)}" for finding in row["findings"]]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        verdicts = [
            (place_of(row), row["status"], [Finding(**finding) for finding in row["findings"]])
            for row in (*self.faults, *self._unread())
        ]
        return as_html([self._headline(), *(verdict_table(verdicts) if verdicts else ())])

    def _headline(self) -> str:
        hosts, healthy = {row["host"] for row in self.rows}, len(self.rows) - len(self.faults)
        where = f"{len(hosts)} host{'s' * (len(hosts) > 1)}"
        return f"Health: {self.status} ({healthy} of {len(self.rows)} GPUs ok, on {where})"

    def _unread(self) -> list[Row]:
        return [row for row in self.rows if row["status"] == OK and not row["readings"]]


def gather_health(devices: Devices = None, timeout: float = 5, *, group: Any = None) -> JobHealth:
    """Have every rank check its GPUs, and give each the same report on the whole job.

    Args:
        devices: Devices as `gpuprobe.device` takes them; by default the visible ones.
        timeout: Seconds after which a GPU that has not answered is "failing".
        group: A process group, every rank of which must call this; by default the whole job. With
            no process group it gives this worker's alone.
    """
    try:
        own = [*map(_row_of_whole_gpu, health(devices, timeout))]
    except GpuProbeError as error:  # One sick rank must not leave the others waiting.
        nameless = dict.fromkeys(("nvml_index", "uuid", "name"))
        is_hosts = isinstance(error, HostError)
        finding = nothing_checked(error, "Then check again.") if is_hosts else unreadable(error)
        verdict = {"status": worst([finding.severity]), "findings": [vars(finding)]}
        own = [{**nameless, **verdict, "unchecked": {}, "readings": {}}]
    gpus = rows_by_gpu(own, group)
    return JobHealth([max(rows, key=lambda row: STATUSES.index(row["status"])) for rows in gpus])


def _row_of_whole_gpu(verdict: Health) -> Row:
    """A MIG slice's verdict is its parent's, and one card's fault is one fault."""
    gpu = verdict.device.parent or verdict.device
    return {**verdict.to_dict(), "uuid": known_uuid(gpu), "name": known_name(gpu)}
