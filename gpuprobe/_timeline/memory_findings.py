"""Why a job ran out of memory, and whether it leaks."""

from __future__ import annotations

from collections.abc import Iterator

from .._quantities import format_seconds, format_size
from .findings import MemoryCause, TimelineFinding, ranks_of
from .leaks import Leak, find_leak
from .memory_history import Point
from .printing import span_label
from .reading import Json, Record

_NEARLY_FULL = 0.9
_LARGE = 0.1  # Of the GPU. No smaller part is to blame.
_USUAL_OUTSIDE = 1 << 30  # Bytes, of a CUDA context and its libraries.
_ACTIONS = {
    "leak": "Look for tensors that are kept across steps, such as a loss that is not detached.",
    "other_process": "Stop it or move it, or take a GPU of your own with gpuprobe.claim().",
    "cache": "Its pieces are too small. Set PYTORCH_ALLOC_CONF=expandable_segments:True.",
    "outside_torch": "Look at what else allocates in this process, such as NCCL, JAX or an engine.",
    "tensors": "Use a smaller batch, checkpoint the activations, lower the precision, or shard.",
    "unknown": "Print gpuprobe.memory_report() before the step that fails.",
}


def memory_findings(record: Record) -> Iterator[TimelineFinding]:
    histories, failure = record.memory.get("history", {}), record.memory.get("oom")
    if failure:
        yield _out_of_memory(record, failure, histories.get(failure["tag"]))
    for tag, history in histories.items():
        if leak := find_leak(history, record.totals):
            message = f"Memory leaks on {tag}. {_describe(leak)}"
            if leak.room is not None and not failure:
                steps, seconds = (n := leak.room / leak.per_step), n * leak.step_seconds
                message += (
                    f" At that rate the GPU is full in {steps:,.0f} more, or "
                    f"{format_seconds(seconds)}."
                )
            yield TimelineFinding(
                "memory_leak", None, ranks_of([record]), message, _action_for(leak)
            )


def host_finding(record: Record) -> TimelineFinding | None:
    """For a process that was killed."""
    used, limit = record.memory.get("split", {}).get("host") or (0, 0)
    if not used > _NEARLY_FULL * limit > 0:
        return None
    return TimelineFinding(
        "host_memory",
        None,
        ranks_of([record]),
        f"The record of process {record.header['pid']} ends with {format_size(used)} of "
        f"{format_size(limit)} in use, on the host or in its cgroup: it may have run out.",
        "Check `dmesg` for oom-kill. Ask for more memory, or use fewer data loader workers.",
    )


def _out_of_memory(record: Record, failure: Json, history: Json | None) -> TimelineFinding:
    leak = history and find_leak(history, record.totals, ran_out_at=failure["time"])
    points = [Point(*p) for p in history["points"] if p[0] <= failure["time"]] if history else []
    has_steps = any(each["count"] or each["open"] for each in record.totals)
    cause = _cause(failure, leak or None, points, has_steps)
    span = failure["span"] or next((each["name"] for each in reversed(record.open_spans)), None)
    where = f" in '{span_label(span)}'" if span else ""
    wanted = f", asking for {format_size(failure['wanted'])}" if failure["wanted"] else ""
    parts = ("tensors", "cache", "outside_torch", "others", "free")
    known = (f"{n} {format_size(failure[n])}" for n in parts if failure[n] is not None)
    why = {
        "leak": f"A leak filled it. {leak and _describe(leak)}",
        "other_process": _describe_others(failure, points),
        "cache": "Torch's cache held what it needed.",
        "outside_torch": "This process held much of it outside torch.",
        "tensors": "Its own tensors took most of what it had.",
        "unknown": "The record cannot tell why.",
    }[cause]
    if failure["allowed"]:
        why += f" Torch was limited to {format_size(failure['allowed'])}."
    message = f"{failure['tag']} ran out of memory{where}{wanted}. {why}"
    if figures := ", ".join(known).replace("_", " "):
        message += f" It had {figures}."
    action = _action_for(leak) if leak and cause == "leak" else _ACTIONS[cause]
    return TimelineFinding("out_of_memory", cause, ranks_of([record]), message, action)


def _cause(failure: Json, leak: Leak | None, points: list[Point], has_steps: bool) -> MemoryCause:
    """The largest part that could be done without, and without which it would have fitted."""
    if not (total := failure["total"]):
        return "unknown"
    tensors, cache, free = failure["tensors"], failure["cache"] or 0, failure["free"] or 0
    others, outside = failure["others"] or 0, failure["outside_torch"] or 0
    if failure["allowed"] and free >= (failure["wanted"] or 0):  # Its own limit came first.
        total, others, outside = failure["allowed"], 0, 0
        free = max(0, total - (tensors or 0) - cache)
    lacking = max((failure["wanted"] or 0) - free, 0)
    # What has changed is likelier than a neighbour that it ran well beside.
    come = others - next((each.others for each in points if each.others is not None), others)
    if leak and leak.grown >= max(_LARGE * total / 4, come, lacking):
        return "leak"
    sizes: dict[MemoryCause, float] = {
        "other_process": others,
        "cache": cache,
        "outside_torch": 0 if tensors is None else max(0, outside - _USUAL_OUTSIDE),
    }
    largest = max(sizes, key=sizes.__getitem__)
    if sizes[largest] >= _LARGE * total and sum(sizes.values()) >= lacking:
        return largest
    lesser: dict[MemoryCause, float] = {"other_process": come, "cache": cache}
    for cause, size in lesser.items():
        if size >= max(_LARGE * total * 0.6, lacking):
            return cause
    if tensors is None:
        return "unknown"
    unexplained = total - free - tensors - sum(sizes.values())
    # With no spans, a leak cannot be told from one long step.
    has_crept = not has_steps and len({p.tensors for p in points}) > 8 and _never_falls(points)
    is_unclear = has_crept or unexplained >= max(_LARGE * total, lacking) + _USUAL_OUTSIDE
    return "unknown" if is_unclear else "tensors"


def _never_falls(points: list[Point]) -> bool:
    sizes = [each.tensors for each in points if each.tensors is not None]
    return min(sizes[len(sizes) * 3 // 4 :]) > max(sizes[: len(sizes) // 4])


def _describe(leak: Leak) -> str:
    what = "the tensors" if leak.part == "tensors" else "what torch does not count"
    where = (
        f", left behind in '{span_label(leak.span)}'" if leak.span not in (None, leak.step) else ""
    )
    return (
        f"The low point of {what} rises by {_format_small(leak.per_step)} for each "
        f"'{span_label(leak.step)}'{where}."
    )


def _action_for(leak: Leak) -> str:
    return _ACTIONS["leak" if leak.part == "tensors" else "outside_torch"]


def _describe_others(failure: Json, points: list[Point]) -> str:
    named = (f"{name} with {format_size(size)}" for name, size in failure["processes"])
    who = ", ".join(named) or "one that cannot be seen from here"
    half = (failure["others"] or 0) / 2
    known = [each for each in points if each.others is not None]
    lows = [number for number, each in enumerate(known) if (each.others or 0) < half]
    since = "before the timeline began"
    if lows:
        came = known[lows[-1] + 1].time if lows[-1] + 1 < len(known) else failure["time"] - 0.1
        since = f"about {format_seconds(failure['time'] - came + 0.1)} before the error"
    return f"Another process held it{f', since {since}' * bool(points)}: {who}."


def _format_small(size: float) -> str:
    return format_size(size) if size >= 1 << 20 else f"{size / 1024:.1f} KiB"
