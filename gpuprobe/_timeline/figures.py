"""A record's results as plain data, which is the same for a running timeline and for a file."""

from __future__ import annotations

from collections.abc import Iterator

from .._health.xids import ADVICE, action_for
from ..errors import SILENT, GpuLostError, error_for_status
from .reading import Json, Record

# By figure: the metric that it rests on.
FIGURES = {
    "peak_memory": "memory_used",
    "energy": "energy",
    "mean_power": "power",
    "mean_utilization": "gpu_util",
}
IDENTITY = ("cuda_ordinal", "nvml_index", "uuid", "name", "label", "tag")
_WHOLE = 0.9  # With a value for less of the time than this, a figure is partial.


def span_figures(record: Record) -> dict[str, Json]:
    """By name."""
    return {
        each["name"]: _of_name(record.header, each | each.get("latest", {}))
        for each in record.totals
    }


def mean_of(header: Json, totals: Json, column: int, series: str) -> float | None:
    _, integral, seconds = _sums(header, totals, column)[series]
    return integral / seconds if seconds else None


def is_partial(header: Json, totals: Json, column: int, series: str) -> bool:
    return bool(0 < _sums(header, totals, column)[series][2] < _WHOLE * totals["covered"])


def _sums(header: Json, totals: Json, column: int) -> dict[str, list[float]]:
    names = [each["name"] for each in header["series"]]
    sums = dict(zip(names, totals["sums"][column * len(names) :], strict=False))
    return sums | {"energy": sums["power"]}


def _of_name(header: Json, totals: Json) -> Json:
    seconds = totals["seconds"] + totals["open_seconds"]
    # One that has only just begun would make the others look quick.
    usual = max(
        seconds / (totals["count"] + totals["open"]), totals["seconds"] / (totals["count"] or 1)
    )
    series = {each["name"]: each for each in header["series"]}
    if series:
        series["energy"] = series["power"] | {"kind": "counter"}
    shown = dict.fromkeys([*FIGURES.values(), *header["metrics"]] if series else [])
    return {
        "count": totals["count"],
        "open": totals["open"],
        "seconds": seconds,
        "mean_seconds": usual,
        "too_short": [name for name in shown if usual < series[name]["needs"]],
        "devices": [
            {key: row[key] for key in IDENTITY}
            | _of_device(header, totals, column, {name: series[name]["kind"] for name in shown})
            for column, row in enumerate(header["devices"])
        ],
    }


def _of_device(header: Json, totals: Json, column: int, kinds: dict[str, str]) -> Json:
    sums = _sums(header, totals, column)
    metrics: dict[str, Json] = {}
    for name, kind in kinds.items():
        peak, integral, seconds = sums[name]
        mean = integral / seconds if seconds else None
        if kind == "counter":
            metrics[name] = {"mean": mean, "change": integral if seconds else None}
        else:
            # With no reading inside any span, the one before is all that there is.
            metrics[name] = {
                "mean": mean,
                "peak": mean if peak is None and kind == "gauge" else peak,
            }
    return {
        "peak_memory": metrics["memory_used"]["peak"],
        "energy": metrics["energy"]["change"],
        "mean_power": metrics["power"]["mean"],
        "mean_utilization": metrics["gpu_util"]["mean"],
        "metrics": {name: metrics[name] for name in header["metrics"]},
        "partial": [name for name in kinds if is_partial(header, totals, column, name)],
    }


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
