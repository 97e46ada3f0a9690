"""What the events of a timeline must hold, so that a file which was edited is noticed and named."""

from __future__ import annotations

from typing import Any

# A shape is a type, a tuple of choices, a list with its items' shape, a dict with its keys' shapes,
# or a float, which is the bound of a number.
_TIME, _NUMBER, _NONE = 1e11, 1e100, type(None)
_DEVICE = {
    **dict.fromkeys(("cuda_ordinal", "nvml_index"), (int, _NONE)),
    **dict.fromkeys(("uuid", "name"), (str, _NONE)),
    "label": str,
    "tag": str,
    "whole": int,
}
_ARGUMENTS = {
    "gpuprobe_timeline": {
        "host": str,
        "pid": int,
        "program": str,
        "job": str,
        "started": _TIME,
        **dict.fromkeys(("rank", "world_size", "own_device"), (int, _NONE)),
        "metrics": [str],
        "devices": [_DEVICE],
        "series": [{"name": str}],
    },
    "gpuprobe_totals": {
        "id": int,
        "name": str,
        "count": int,
        "open": int,
        "ends": [_TIME],
        **dict.fromkeys(("seconds", "squares", "longest", "open_seconds", "covered"), _NUMBER),
        "sums": [list],
    },
    "gpuprobe_state": {"undrawn": int, "dropped_events": int, "last": [[(_NUMBER, _NONE)]]},
    "gpuprobe_split": {"devices": dict},
    "gpuprobe_history": dict,
    "gpuprobe_oom": {"tag": str, "time": _TIME, "processes": list},
    "gpuprobe_stall": {
        **dict.fromkeys(("since", "after"), _TIME),
        "number": int,
        "until": (_TIME, _NONE),
        "gil": bool,
        "open": [str],
        "means": [(_NUMBER, _NONE)],
    },
    "gpuprobe_stacks": {"number": int, "text": str},
    "gpuprobe_torch": {"is_ahead": bool, "enqueued": dict, "spans": dict},
    "gpuprobe_end": {"ending": str},
}
_OTHERS = {"B": {"tid": int, "name": str}, "E": {"tid": int}, "i": {"name": str, "args": dict}}


def flaw_of(event: dict[str, Any]) -> str | None:
    """Such as "args.rank is missing or wrong"."""
    if event["ph"] != "M":
        key = _wrong_key(event, _OTHERS[event["ph"]])
    elif isinstance(name := event.get("name"), str) and name in _ARGUMENTS:
        key = _wrong_key(event, {"args": _ARGUMENTS[name]})
    else:
        key = ".name"
    return None if key is None else f"{key[1:]} is missing or wrong"


def _wrong_key(value: Any, shape: Any) -> str | None:
    """The path to the first part that does not fit, which is empty for the value itself."""
    if isinstance(shape, dict) and isinstance(value, dict):
        paths = ((key, _wrong_key(value.get(key, ...), part)) for key, part in shape.items())
        return next((f".{key}{rest}" for key, rest in paths if rest is not None), None)
    if isinstance(shape, list) and isinstance(value, list):
        return next((path for v in value if (path := _wrong_key(v, shape[0])) is not None), None)
    for choice in shape if isinstance(shape, tuple) else [shape]:
        is_number = isinstance(choice, float) and type(value) in (int, float)
        if type(value) is choice or (is_number and abs(value) < choice):
            return None
    return ""
