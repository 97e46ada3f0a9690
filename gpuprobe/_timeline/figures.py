"""A record's results as plain data, which is the same for a running timeline and for a file."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from math import nan
from typing import NamedTuple

from .._health.xids import ADVICE, action_for
from .._usage.conditions import conditions_of
from .._usage.energy import Metered, energy_of
from .._usage.figures import row_of
from .._usage.sums import METRICS, Sums, Totals
from .._usage.tally import NO_TALLY, Tally
from ..errors import SILENT, GpuLostError, error_for_status
from .reading import Json, Record
from .version_1 import sums_of_version_1

IDENTITY = ("cuda_ordinal", "nvml_index", "uuid", "name", "label", "tag")


class SpanTotals(NamedTuple):
    """Of the spans of one name."""

    ended: int
    open: int
    mean_seconds: float
    totals: Totals
    identities: list[Json]

    def to_dict(self) -> Json:
        seconds, too_short, more, devices = self.totals
        return {
            "count": self.ended,
            "open": self.open,
            "seconds": seconds,
            "mean_seconds": self.mean_seconds,
            "too_short": [*too_short],
            "devices": [
                {key: identity[key] for key in IDENTITY} | row_of(sums, more)
                for identity, sums in zip(self.identities, devices, strict=True)
            ],
        }


def span_totals(header: Json, line: Json) -> SpanTotals:
    line = line | line.get("latest", {})
    seconds = line["seconds"] + line["open_seconds"]
    # One that has only just begun would make the others look quick.
    usual = max(seconds / (line["count"] + line["open"]), line["seconds"] / (line["count"] or 1))
    more = tuple(header["metrics"])
    needs = {each["name"]: each.get("needs") for each in header["series"]}
    needs["energy"] = needs.get("power")
    names = dict.fromkeys(METRICS + more) if header["devices"] else {}
    too_short = tuple(name for name in names if usual < needs[name])
    if header["version"] == 1:
        devices = [*sums_of_version_1(header, line)]
    else:
        devices = [*_sums(header, line, "energy" in too_short)]
    totals = Totals(seconds, too_short, more, devices)
    return SpanTotals(line["count"], line["open"], usual, totals, header["devices"])


def span_figures(record: Record) -> dict[str, Json]:
    """By name."""
    return {each["name"]: span_totals(record.header, each).to_dict() for each in record.totals}


def _sums(header: Json, line: Json, is_too_short: bool) -> Iterator[Sums]:
    covered = line["covered"]
    for rows in line["sums"] or [None] * len(header["devices"]):  # They may not be written yet.
        metered, *cells = ([nan if v is None else float(v) for v in row] for row in rows or [()])
        tallies = {
            series["name"]: _tally(*cell) if cell else NO_TALLY
            for series, cell in zip_longest(header["series"], cells)
            if series["name"] != "energy"  # Its readings are not of the spans' ends.
        }
        energy = energy_of(Metered(*metered), covered, is_too_short)
        yield Sums(covered, tallies, energy, conditions_of(tallies, covered))


def _tally(peak: float, integral: float, seconds: float, change: float, *pairs: float) -> Tally:
    by_flags = dict(zip(map(int, pairs[::2]), pairs[1::2], strict=True))
    return Tally(peak, integral, seconds, change, by_flags)


def events_of(record: Record) -> list[Json]:
    """`kind` is "xid", "fault" or "condition", and `time` is on the clock of time.time()."""
    header = record.header
    return [
        {"time": header["started"] + mark["ts"] / 1e6, **_event(header, mark)}
        for mark in record.marks
    ]


def _event(header: Json, mark: Json) -> Json:
    args, devices = mark["args"], header["devices"]
    if "xid" in args:
        row = next(each for each in devices if each["whole"] == args["gpu"])
        tag, action = row["tag"].partition("/")[0], action_for(args["xid"])
        text = f"Xid {args['xid']} on {tag}. {ADVICE[action]}"
        event = {"kind": "xid", "xid": args["xid"], "action": action, "text": text}
    elif "status" in args:
        row, status = devices[args["device"]], args["status"]
        if status in (0, SILENT):
            text = f"{row['tag']} {'stopped answering' if status else 'answers again'}."
        else:
            # Not in the driver's words, since a report needs no driver.
            error = error_for_status(status, "it has failed", "take a sample", row["tag"], "NVML")
            is_lost = isinstance(error, GpuLostError)
            text = str(error).replace("has failed", "is lost") if is_lost else str(error)
        event = {"kind": "fault", "text": text}
    else:
        row = devices[args["cell"] // len(header["series"])]
        event = {"kind": "condition", "text": mark["name"].replace(" ", " is ", 1) + "."}
    return {"nvml_index": row["nvml_index"], "uuid": row["uuid"], **event}


def last_readings(record: Record) -> Iterator[Json]:
    """By device. `metrics` has each value, and `stale` the time of any that had stopped coming."""
    header, cells = record.header, iter(record.state.get("last", ()))
    for row in header["devices"] if record.state else ():
        own = [(series, next(cells)) for series in header["series"]]
        known = {s["name"]: cell for s, cell in own if "unit" in s and cell[0] is not None}
        yield {
            **{key: row[key] for key in IDENTITY},
            "time": header["started"] + record.state["seconds"],
            "metrics": {name: cell[0] for name, cell in known.items()},
            "stale": {name: header["started"] + c[1] for name, c in known.items() if len(c) > 1},
        }
