"""Starts a simulation, and points this process or its children at it."""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from .. import _core
from ..errors import GpuProbeError
from . import _libraries, _state
from ._machine import Machine, SimulatedGpu, made_up_uuid
from .nodes import DEFAULT_NODE, MIB, NODES, GpuSpec, Node

STATE_VARIABLE = "GPUPROBE_SIM_STATE"

# Seconds, from public reports by one reporter each: docs/benchmarks.md has the sources.
PUBLISHED_LATENCIES = {
    "nvmlDeviceGetUtilizationRates": 2.5e-6,
    "nvmlDeviceGetMemoryInfo": 11.6e-6,
    "nvmlDeviceGetPowerUsage": 37.95e-6,
    "nvmlDeviceGetTemperature": 37.95e-6,
    "nvmlDeviceGetComputeRunningProcesses": 4.5e-3,
    "nvmlDeviceGetGraphicsRunningProcesses": 4.5e-3,
    "nvmlInit": 7.7e-3,
    "nvmlInitWithFlags": 7.7e-3,
    "nvmlShutdown": 7.7e-3,
}

_CUDA_BY_DRIVER = {0: 11000, 470: 11040, 525: 12000, 535: 12020, 570: 12080, 580: 13000}
_FIRST_PID = 5_000_000  # Above Linux's highest, so that no client finds a real process.


class Simulation(Machine):
    """A simulated machine. A `with` block puts this process and its children on it.

    To put only a child on it, give the child `environ`, and call `close` afterwards.
    """

    def __init__(
        self,
        node: str | Node = DEFAULT_NODE,
        *,
        latencies: Mapping[str, float] | None = None,
        count_calls: bool = True,
    ) -> None:
        if not isinstance(node, Node):
            if node not in NODES:
                raise ValueError(f"There is no node {node!r}. Choose from: {', '.join(NODES)}.")
            node = NODES[node]
        if len(node.gpus) > _state.MOST_GPUS:
            raise ValueError(f"The simulator has room for {_state.MOST_GPUS} GPUs.")
        self.library = _libraries.nvml_library(node.driver)

        folder = Path(tempfile.mkdtemp(prefix="gpuprobe-sim-"))
        self._remove = weakref.finalize(self, _remove_folder, folder, os.getpid())
        self._path = folder / "state"
        with self._path.open("wb") as file:
            file.truncate(ctypes.sizeof(_state.Node))
        super().__init__(self._path)
        self._undo = ExitStack()

        major = _libraries.parse_version(node.driver)[0]
        self._node.driver_version = node.driver.encode()
        self._node.cuda_version = max(v for first, v in _CUDA_BY_DRIVER.items() if first <= major)
        self._node.counting = count_calls
        self._node.gpu_count = len(node.gpus)
        for index, spec in enumerate(node.gpus):
            self._install(index, spec)
        for function, seconds in (latencies or {}).items():
            self.set_latency(function, seconds)

    @property
    def environ(self) -> dict[str, str]:
        """The variables that put a new process on this machine."""
        folders = [self.library.parent, _libraries.FOLDER / "cuda", os.getenv("LD_LIBRARY_PATH")]
        return {
            STATE_VARIABLE: str(self._path),
            "GPUPROBE_NVML_LIBRARY": str(self.library),
            "LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder),
        }

    def close(self) -> None:
        """End the simulation. Calls that hang on it return."""
        self._node.ended = True
        self._undo.close()
        self._remove()

    def __enter__(self) -> Simulation:
        if self._node.ended:
            raise GpuProbeError("This simulation has ended. Make a new Simulation.")
        _libraries.load_newest()
        if not hasattr(ctypes.CDLL(_libraries.NVML_NAME), "gpuprobeSimFunctionName"):
            warnings.warn(
                "This machine has a real NVML. In this process the simulation reaches gpuprobe and "
                "a pynvml that is already imported; other clients reach the real GPUs. To simulate "
                "for all of them, start the program with `gpuprobe sim -- COMMAND`.",
                RuntimeWarning,
                stacklevel=2,
            )
        _core.shutdown()
        for name, value in self.environ.items():
            self._undo.callback(_set_variable, name, os.getenv(name))
            _set_variable(name, value)
        self._undo.callback(_core.shutdown)
        for name in ("pynvml", "gpuprobe.pynvml"):
            if hasattr(module := sys.modules.get(name), "nvmlLib"):
                self._undo.callback(_redirect_pynvml(module, ctypes.CDLL(str(self.library))))
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _install(self, index: int, spec: GpuSpec) -> None:
        card, raw = spec.card, self._node.gpus[index]
        raw.minor = index if spec.minor is None else spec.minor
        raw.capability_major, raw.capability_minor = card.compute_capability
        raw.speed = card.speed
        raw.fan_speed = 30 if card.has_fan else -1
        raw.power_limit = round(card.power_limit * 1000)
        raw.whole.memory_total = card.memory or -1

        # No two GPUs read alike, so that a test notices a question put to the wrong one.
        gpu = SimulatedGpu(self._node, index)
        gpu.uuid = spec.uuid or made_up_uuid("GPU", card.name, index)
        gpu.name = f"{card.name} (simulated)"
        gpu.memory_reserved = 480 * MIB
        gpu.memory_used = (round((card.memory or 0) * spec.load / MIB * 0.95) + index + 1) * MIB
        gpu.gpu_util = round(100 * spec.load)
        gpu.memory_util = round(60 * spec.load)
        gpu.temperature = 30 + round(45 * spec.load) + index % 8
        gpu.sm_clock = 1410 if spec.load else 345
        gpu.memory_clock = 1593
        gpu.power = card.power_limit * (0.1 + 0.85 * spec.load) + index
        gpu.partition(spec.slices)
        if spec.load:
            gpu.add_process(_FIRST_PID + index, gpu.memory_used - (index + 1) * MIB)


def current() -> Machine:
    """The controls of the simulation that this process was started on."""
    path = os.environ.get(STATE_VARIABLE)
    if not path or not os.path.exists(path):
        raise GpuProbeError("No simulation is running. Start with `gpuprobe sim -- COMMAND`.")
    return Machine(Path(path))


def _remove_folder(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # Not when a forked child exits.
        shutil.rmtree(folder, ignore_errors=True)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _redirect_pynvml(module: object, library: ctypes.CDLL | None) -> Callable[[], object]:
    """Makes pynvml call this library. Returns what undoes it."""
    namespace = vars(module)
    before, namespace["nvmlLib"] = namespace["nvmlLib"], library
    namespace["_nvmlGetFunctionPointer_cache"].clear()
    return lambda: _redirect_pynvml(module, before)
