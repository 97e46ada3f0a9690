"""Reads the JSON of `gpuprobe capture`. docs/simulator.md documents it as a stored format."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import _limits, _state
from ._cards import Card, GpuSpec
from ._devices import SimulatedDevice, check_amount, made_up_uuid
from ._faults import Failing, error_code
from ._functions import FUNCTIONS
from ._gpu import SimulatedGpu
from ._libraries import USUAL_DRIVER
from ._slices import ProcessSpec, SliceSpec
from ._wiring import Wiring

Node = TypeVar("Node")

FORMAT = "gpuprobe-capture"
VERSION = 2  # The first had no wiring.
NO_ANSWER = "no answer"  # In place of an error's code.

_REMEDY = "Use the file as `gpuprobe capture` wrote it, or make it again."
_HOSTS = ("memory_total", "memory_used", "memory_free")
_AS_THEY_ARE = ("cpus", "numa_nodes", "own_numa_node", "nvlinks", "no_p2p", "no_nvlink", "nic")
# A process's name, and the list that has it. Only its name tells the MPS server from a job.
_KINDS = {
    "compute": ("", _state.COMPUTE),
    "graphics": ("", _state.GRAPHICS),
    "mps_client": ("", _state.MPS),
    "mps_server": ("nvidia-cuda-mps-server", _state.COMPUTE),
}
# What tells of a fault, and has been in every capture since the first.
_ALWAYS_HELD = frozenset(
    """temperature memory_temperature clock_reasons ecc_corrected ecc_uncorrected pcie_replays
    remapped_uncorrected remap_pending remap_failed retirement_pending recovery_action
    """.split()  # noqa: SIM905
)
_START = re.compile(r"^[ \t]*\{", re.M)
_KEY = re.compile(f'{FORMAT}|"(latencies|symbols|metrics)"')


def is_capture(text: str) -> bool:
    return text.lstrip().startswith("{") or bool(_KEY.search(text))


def parse(text: str, name: str, make_node: Callable[..., Node]) -> Node:
    _limits.check("elements", sum(map(text.count, ",[{")))
    try:
        # A prompt or a code fence may stand around it.
        start = _START.search(text)
        capture, _ = json.JSONDecoder().raw_decode(text, start.end() - 1 if start else 0)
    except RecursionError:
        _limits.check("levels of nesting", sys.getrecursionlimit())
        raise
    except ValueError as error:
        raise ValueError(f"its JSON is broken: {error}. {_REMEDY}") from None
    _limits.check_nesting(capture, _children)
    if not isinstance(capture, dict) or capture.get("format") != FORMAT:
        raise ValueError(
            'it is JSON, but no capture, or one that has lost its "format" near line 2. '
            "Make one with `gpuprobe capture -o FILE`."
        )
    if capture.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"it is a capture of version {capture.get('version')!r:.20}, and this gpuprobe reads "
            f"versions 1 to {VERSION}. Upgrade gpuprobe."
        )
    try:
        _limits.check("GPUs", len(capture["gpus"]))
        _limits.check("processes", text.count('"pid"') // 2)  # A slice's are its parent's too.
        _check_whole(capture, text)
        return make_node(
            [_gpu(gpu) for gpu in capture["gpus"]],
            capture["driver"] or USUAL_DRIVER,
            f"the machine in {name}",
            int(capture["cuda"] or 0) or None,
            [function for function in FUNCTIONS if capture["symbols"].get(function) is False],
            {
                function: check_amount(f"The latency of {function}", seconds)
                for function, seconds in sorted(capture["latencies"].items())
                if function in FUNCTIONS
            },
            [_wiring(gpu["wiring"]) for gpu in capture["gpus"]] if capture["version"] > 1 else None,
        )
    except (KeyError, TypeError, AttributeError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"the capture is damaged ({problem}). {_REMEDY}") from None


def count_values(entry: Any) -> int:
    """A capture declares this, since JSON that has lost lines may still be JSON."""
    return sum(map(count_values, _children(entry))) if isinstance(entry, (dict, list)) else 1


def _check_whole(capture: dict[str, Any], text: str) -> None:
    """The captures of earlier releases declare no counts."""

    def line_of(key: str, index: int = 0) -> int:
        starts = [found.start() for found in re.finditer(f'"{key}"', text)]
        return text.count("\n", 0, starts[index] if index < len(starts) else 0) + 1

    gpus = capture["gpus"]
    held = [{*gpu["metrics"], *gpu.get("facts", ())} for gpu in gpus]
    expected = _ALWAYS_HELD.union(*held)
    for index, names in enumerate(held):
        if lost := expected - names:
            line = line_of("pci_bus_id", index)
            raise ValueError(f"GPU {index}, at line {line}, has lost {min(lost)!r:.80}. {_REMEDY}")
    counts = ("gpu_count", "GPUs", len(gpus)), ("value_count", "values", count_values(capture))
    for key, what, count in counts:
        if count < capture.get(key, 0):
            raise ValueError(
                f"line {line_of(key)} declares {capture[key]} {what}, and it holds {count}. "
                f'{_REMEDY} If some were taken out on purpose, remove "{key}" too.'
            )


def _children(entry: Any) -> Iterable[Any]:
    return entry.values() if isinstance(entry, dict) else entry if isinstance(entry, list) else ()


def _value(entry: Any) -> Any:
    """None where the capture has an error in its place."""
    return None if isinstance(entry, dict) else entry


def _readings(device: dict[str, Any], kind: type) -> dict[str, Any]:
    """A later release's metrics are passed over, and so are the host's memory figures."""
    settable = {name for owner in kind.__mro__ for name in vars(owner)}
    readings: dict[str, Any] = {}
    for name, entry in (device["metrics"] | device.get("facts", {})).items():
        if name not in settable or (device["unified_memory"] and name in _HOSTS):
            continue
        if not isinstance(entry, dict):
            readings[name] = check_amount(name, entry)
        elif entry["error"] != NO_ANSWER:
            readings[name] = Failing(error_code(entry["error"]))
    return readings


def _kind(kind: str) -> tuple[str, int]:
    if kind not in _KINDS:
        raise TypeError(f"a process's kind is {kind!r:.40}, and not one of {', '.join(_KINDS)}")
    return _KINDS[kind]


def _processes(device: dict[str, Any]) -> list[ProcessSpec]:
    return [
        ProcessSpec(
            int(each["pid"]),
            None if each["used_memory"] is None else int(each["used_memory"]),
            *_kind(each.get("kind", "compute")),
        )
        for each in _value(device["processes"]) or ()
    ]


def _wiring(entry: dict[str, Any]) -> Wiring:
    fabric = entry["fabric"]
    return Wiring(
        **{name: entry[name] for name in _AS_THEY_ARE},
        pcie={int(index): level for index, level in entry["pcie"].items()},
        fabric=fabric and (made_up_uuid("", fabric["cluster"])[1:], fabric["clique"]),
    )


def _gpu(gpu: dict[str, Any]) -> GpuSpec:
    _limits.check("MIG slices on one GPU", len(gpu["slices"] or ()))
    slices = [
        SliceSpec(
            int(part["gpu_instance"]),
            int(part["compute_instance"]),
            _value(part["metrics"].get("memory_total")) or 0,
            readings=_readings(part, SimulatedDevice),
            processes=_processes(part),
            is_measured=True,
            profile=str(part["name"]).partition(" MIG ")[2] or None,
        )
        for part in gpu["slices"] or ()
    ]
    in_slices = {process.pid for part in slices for process in part.processes}
    major, minor = map(int, _value(gpu["compute_capability"]) or (0, 0))
    memory = None if gpu["unified_memory"] else _value(gpu["metrics"].get("memory_total"))
    name = str(gpu["name"] or "NVIDIA GPU")
    fault = gpu["error"]
    return GpuSpec(
        Card(name, memory, (major, minor) if major else None, 0, 10 * major + minor),
        slices=None if gpu["slices"] is None else slices,
        pci_bus_id=str(_value(gpu["pci_bus_id"]) or ""),
        readings=_readings(gpu, SimulatedGpu),
        processes=[process for process in _processes(gpu) if process.pid not in in_slices],
        is_measured=True,
        fault=_state.HANG if fault == NO_ANSWER else error_code(fault) if fault else 0,
    )
