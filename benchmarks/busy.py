"""Plain calls in a hot loop of a busy program, beside a timed read and beside pynvml."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path

import gpuprobe
from gpuprobe import sim

from .drivers import H100, INSTANT, Driver
from .harness import OURS, PYNVML, Bench, Result, Spinner, busy_thread
from .probe import SWEEP
from .report import show

_TIMED = "with a timeout"
_FREE = "pynvml.nvmlDeviceGetMemoryInfo(handle).free"
_READS = (
    "gpu.free_memory()",
    "gpu.read('memory_free')",
    "gpuprobe.get_free_memory_bytes(0)",
    "dropin.nvmlDeviceGetMemoryInfo(our_handle).free",
)
_CLIENTS = {
    "nvitop's memory, utilisation, power and temperature of each GPU": (
        "import nvitop; gpus = nvitop.Device.all()",
        "for g in gpus: g.memory_info(), g.utilization_rates(), g.power_usage(), g.temperature()",
    ),
    # It would also sleep for 0.1 s on each GPU, whatever the binding.
    "gpustat's query, without its sleeps": (
        "import gpustat, gpustat.core as core, types\n"
        "core.time = types.SimpleNamespace(sleep=int); core.N.nvmlInit()",
        "gpustat.new_query()",
    ),
}
_CLIENT = """
import sys
{setup}
from threading import Thread
from time import perf_counter as now
def spin():
    while True: pass
if sys.argv[2] == "busy":
    Thread(target=spin, daemon=True).start()
calls, began = 0, now()
while not calls or now() < began + float(sys.argv[1]):
    {query}
    calls += 1
print((now() - began) / calls)
"""


def run(bench: Bench, driver: Driver) -> Iterator[Result]:
    if driver.label == INSTANT:
        return
    results = [*_beside_a_busy_thread(bench, driver), *_with_too_few_cores(bench, driver)]
    if driver.simulation:
        results.append(_held_up_by_a_hang(bench, driver.simulation))
    yield from (result.judged_if(driver.label == H100) for result in results)


def run_without_driver(bench: Bench) -> Iterator[Result]:
    # With no process on the GPUs, since gpustat gives up the GIL to read /proc for each.
    with sim.Simulation("pcie", h100_costs=True):
        for result in _clients(bench):
            result.notes += ". On 8 idle simulated GPUs with a real H100's costs and lock"
            yield result


def _means(
    bench: Bench, driver: Driver, codes: Mapping[str, str], spinner: Spinner | None
) -> tuple[dict[str, float], dict[str, float]]:
    """By contender: a call's mean seconds, and the busy thread's share of its pace alone."""
    paces: dict[str, list[float]] = {}

    def turn(who: str, call: Callable[[], object]) -> Callable[[], float]:
        def take() -> float:
            calls, laps, began = 0, spinner.laps if spinner else 0, time.perf_counter()
            while not calls or time.perf_counter() < began + 5 * bench.turn:
                call()
                calls += 1
            seconds = time.perf_counter() - began
            paces.setdefault(who, []).append((spinner.laps - laps) / seconds if spinner else 0)
            return seconds / calls

        return take

    calls = {who: eval(f"lambda: {code}", driver.names) for who, code in codes.items()}
    calls[""] = lambda: time.sleep(bench.turn)
    means = bench.in_turns({who: turn(who, call) for who, call in calls.items()})
    alone = statistics.median(paces[""]) or 1
    return means, {who: statistics.median(each) / alone for who, each in paces.items()}


def _beside_a_busy_thread(bench: Bench, driver: Driver) -> Iterator[Result]:
    snapshot = SWEEP[OURS]
    cases = [
        (_READS, "gpu.read('memory_free', timeout=1)", _FREE),
        ((snapshot,), f"{snapshot[:-1]}, timeout=1)", SWEEP[PYNVML]),
    ]
    for plain, timed, theirs in cases:
        with busy_thread() as spinner:
            codes = {**{code: code for code in plain}, _TIMED: timed, PYNVML: theirs}
            means, shares = _means(bench, driver, codes, spinner)
        for code in plain:
            work = "snapshot of 4 metrics" if code == snapshot else code.removeprefix("gpuprobe.")
            figures = {OURS: means[code], _TIMED: means[_TIMED], PYNVML: means[PYNVML]}
            result = Result(f"{work}, beside a busy thread", figures)
            result.notes = f"The busy thread keeps {shares[code]:.0%} of its pace"
            result.at_most("at most 1.3x a timed one", means[code] / means[_TIMED], 1.3)
            yield result.expect(PYNVML, 20).at_least("its share, 0.4", shares[code], 0.4)


def _with_too_few_cores(bench: Bench, driver: Driver) -> Iterator[Result]:
    for has_thread in (False, True):
        with ExitStack() as stack:
            for _ in range(2 * len(os.sched_getaffinity(0))):
                child = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                stack.enter_context(child)
                stack.callback(child.kill)
            with busy_thread() if has_thread else nullcontext() as spinner:
                means, _ = _means(bench, driver, {OURS: _READS[0], PYNVML: _FREE}, spinner)
        work = f"{_READS[0]}, with two busy processes for each core{' and a thread' * has_thread}"
        result = Result(work, {who: means[who] for who in (OURS, PYNVML)})
        yield result.at_most("at most 1.5x pynvml's time", 1 / result.speedup(PYNVML), 1.5)


def _clients(bench: Bench) -> Iterator[Result]:
    """In processes of their own, since they patch the module that they import."""
    for work, (setup, query) in _CLIENTS.items():
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "client.py")
            script.write_text(_CLIENT.format(setup=setup, query=query))

            def seconds(*words: str, script: Path = script) -> float:
                command = [sys.executable, *words[1:], str(script), str(bench.seconds(3)), words[0]]
                return float(subprocess.check_output(command, cwd=script.parent))

            figures = {OURS: seconds("busy", "-m", "gpuprobe.pynvml"), PYNVML: seconds("busy")}
            idle = seconds("idle", "-m", "gpuprobe.pynvml")
        result = Result(f"{work}, beside a busy thread", figures)
        result.notes = f"With no busy thread to share with, ours takes {show(idle, 's')}"
        yield result.expect(PYNVML, 10)


def _held_up_by_a_hang(bench: Bench, machine: sim.Simulation) -> Result:
    gpu, card, waits = gpuprobe.device(0), machine.gpus[0], []
    for _ in range(bench.rounds):
        hung_at: list[float] = []

        def poll(hung_at: list[float] = hung_at) -> None:
            until = time.perf_counter() + 0.03
            while time.perf_counter() < until:
                gpu.free_memory()
            card.hang()
            time.sleep(0)  # It gets a whole turn with the GIL after this.
            hung_at.append(time.perf_counter())
            gpu.free_memory()

        thread = threading.Thread(target=poll)
        thread.start()
        while not hung_at:
            pass
        waits.append(time.perf_counter() - hung_at[0])
        card.heal()
        thread.join()
    wait = statistics.median(waits)
    result = Result("a GPU that hangs in a plain read holds up the other threads", {OURS: wait})
    result.notes = f"The longest is {max(waits) * 1e3:.1f} ms"
    return result.at_most("3 ms", wait * 1e3, 3)
