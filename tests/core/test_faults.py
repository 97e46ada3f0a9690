"""Any one call fails, once or for good, with any code, from any point on; or its symbol is missing.

Every public read then gives the right value for the right GPU or raises, and after healing all is
right again.
"""

import asyncio
import contextlib
import dataclasses
import math
import os
import random
import warnings

import pytest
from support import GIB, references

import gpuprobe
from gpuprobe import CATALOG, aio, sim
from gpuprobe.sim._functions import FUNCTIONS

pytestmark = pytest.mark.slow

CODES = [*range(1, 31), 999, 4242]
METRICS = [name for name, metric in CATALOG.items() if not metric.is_slow and name != "energy"]
SLICES = [sim.SliceSpec(1, memory_used=GIB), sim.SliceSpec(2, memory_used=2 * GIB)]
TWIN = sim.CARDS["T4"]
BIGGER_TWIN = dataclasses.replace(TWIN, memory=2 * TWIN.memory, speed=TWIN.speed + 1)
# Each node, and the device that CUDA shows at each ordinal.
NODES = {
    "alike": (sim.Node([sim.GpuSpec("H100", load) for load in (0.9, 0.5, 0.1)]), lambda gpus: gpus),
    "mig": (sim.Node(["A100", sim.GpuSpec("A100", slices=SLICES)]), lambda gpus: gpus[1].slices),
    "namesakes": (sim.Node([TWIN, BIGGER_TWIN]), lambda gpus: gpus[::-1]),
    "old": (sim.Node([sim.GpuSpec("V100", 0.5), "V100"], "470.82.01"), lambda gpus: gpus),
}
# For good, these are not faults but another machine, which is all that a client can see.
LOST = (8, 11, 15, 16)
LOST_OR_CLOSED = (4, 8, 11, 15, 16, 999)
ABSENT = (2, 3, 13, 25, 999)
MIG_CALLS = ("MigMode", "MigDeviceHandleByIndex")


def used_by_the_core():
    with open(gpuprobe._core.__file__, "rb") as file:
        image = file.read()
    return [name for name in FUNCTIONS if b"\0%s\0" % name.encode() in image]


USED = used_by_the_core()


def truth(card, name, counts_reserved):
    if counts_reserved and name in ("memory_used", "memory_reserved"):
        return card.memory_used + card.memory_reserved if name == "memory_used" else None
    return getattr(card, name, None)


def reads(ordinal, card, counts_reserved):
    """Each public way to read a device, and what it must give."""

    def gpu():
        return gpuprobe.device(ordinal)

    def every_metric(timeout):
        snap = gpuprobe.snapshot(METRICS, ordinal, timeout)
        found = {name: snap.value(name, ordinal) for name in METRICS}
        for (name, _), error in snap.errors.items():
            assert math.isnan(found.pop(name))
            if right[name] is not None:
                failures.append(error)
        assert found == {name: right[name] for name in found}
        if failures:
            raise failures.pop()

    def sampled():
        with gpuprobe.Sampler("memory_free", 60, devices=ordinal) as sampler:
            return sampler.latest("memory_free", ordinal, max_age=600)

    def window():
        with gpuprobe.measure(ordinal, 60) as m:
            pass
        if m.errors[ordinal] or math.isnan(m.peak_memory[ordinal]):
            raise gpuprobe.GpuProbeError("It says that its results are partial.")
        return m.peak_memory[ordinal]

    def health():
        [report] = gpuprobe.health(ordinal, timeout=60)
        wrong = {n for n, value in report.readings.items() if value != right[n]}
        return report.device.uuid, wrong

    failures = []
    right = {name: truth(card, name, counts_reserved) for name in METRICS}
    yield lambda: gpuprobe.get_device_uuid(ordinal), card.uuid
    yield lambda: gpuprobe.get_free_memory_bytes(ordinal), card.memory_free
    yield lambda: gpu().memory().used, right["memory_used"]
    yield lambda: gpuprobe.device(card.uuid).read("memory_used", timeout=60), right["memory_used"]
    yield lambda: gpu().name, card.name
    yield lambda: len(gpu().processes()), len(card._processes())
    yield lambda: (failures.clear(), every_metric(None))[1], None
    yield lambda: (failures.clear(), every_metric(60))[1], None
    yield sampled, card.memory_free
    yield window, right["memory_used"]
    yield lambda: gpuprobe.wait_for_memory(ordinal, 0, timeout=60), card.memory_free
    yield lambda: asyncio.run(aio.read("memory_free", ordinal, timeout=60)), card.memory_free
    if right["power"] is not None:
        yield lambda: (gpu().power(), gpu().temperature()), (card.power, card.temperature)
        yield health, (card.uuid, set())


def check(cards, may_raise, counts_reserved):
    for ordinal, card in enumerate(cards):
        for read, right in reads(ordinal, card, counts_reserved):
            try:
                assert read() == right
            except gpuprobe.GpuProbeError:
                if not may_raise:
                    raise


def is_another_machine(node, function, code):
    is_listing = any(word in function for word in ("HandleByIndex", "UUID", *MIG_CALLS))
    if node == "namesakes":  # A guess with a warning: see test_guessed_ordinals.py.
        return (code in LOST_OR_CLOSED and is_listing) or code in LOST or "UUID" in function
    if node != "mig":
        return False
    # A GPU that is lost or closed cannot say that it is split, nor one that lacks or hides slices.
    return is_listing and (code in LOST_OR_CLOSED or (code == 6 and "MigDevice" in function))


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This machine has GPUs of different models")
        yield


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUPROBE_TEST_SEEDS", 1))))
@pytest.mark.parametrize("node", NODES)
def test_any_call_may_fail(node, seed, sanitized):
    dice = random.Random(f"{node} {seed}")
    for function in dice.sample(USED, 6) if sanitized else USED:
        code, once, is_warm = dice.choice(CODES), dice.random() < 0.5, dice.random() < 0.5
        with sim.Simulation(NODES[node][0]) as machine:
            cards, is_old = NODES[node][1](machine.gpus), node == "old"
            victim = dice.choice([machine, machine, *machine.gpus])
            print(function, code, f"{once=} {is_warm=}", getattr(victim, "uuid", "machine"))
            if is_warm:
                check(cards, False, is_old)
                if dice.random() < 0.3:
                    gpuprobe.shutdown()
                    is_warm = False
            victim._faults[FUNCTIONS.index(function)] = -1 - code if once else code

            is_lasting = not once and not is_warm
            hides_gpus = (
                is_lasting and code == 4 and ("HandleByIndex" in function or "UUID" in function)
            )
            # From the start and for good, that is how WSL's driver says that it has only v1.
            lacks_v2 = is_lasting and function.endswith("MemoryInfo_v2") and code in ABSENT
            # That is how a board says that it leaves a link out.
            lacks_link = once and function.endswith("NvLinkState") and code == 3
            is_another = is_lasting and is_another_machine(node, function, code)
            if not (hides_gpus or lacks_v2 or lacks_link or is_another):
                check(cards, True, is_old)
            else:
                with contextlib.suppress(gpuprobe.GpuProbeError):
                    gpuprobe.snapshot()  # Whatever it makes of that must not be remembered.

            victim.heal()
            if is_lasting and code in (4, 6) and "MigDeviceHandleByIndex" in function:
                gpuprobe.shutdown()  # "No slice here" was an answer, and answers are kept.
            if is_lasting and node == "namesakes" and code in (3, 13) and "UUID" in function:
                gpuprobe.shutdown()  # So was "it has no UUID", without which there is no order.
            check(cards, False, is_old)
            assert gpuprobe.device_count() == len(cards)
            gpuprobe.shutdown()
            if "Init" not in function and "Shutdown" not in function:
                assert references(machine) == 0


NEEDED = {"nvmlInit_v2"}


@pytest.mark.parametrize("node", NODES)
def test_any_symbol_may_be_missing(node, sanitized):
    spec, shown = NODES[node]
    absent = sim._libraries.newer_than(spec.driver)
    for function in USED[:: 9 if sanitized else 1]:
        if node == "namesakes" and function == "nvmlDeviceGetUUID":
            continue  # libcuda's order is by UUID, so this gives PCI order and a warning.
        print(function)
        with sim.Simulation(
            dataclasses.replace(spec, missing_symbols=[*absent, function])
        ) as machine:
            cards = shown(machine.gpus)
            counts_reserved = node == "old" or function == "nvmlDeviceGetMemoryInfo_v2"
            check(cards, True, counts_reserved)
            is_vital = function in NEEDED or (
                node == "old" and function == "nvmlDeviceGetMemoryInfo"
            )
            if not is_vital and not (
                node == "mig" and ("Mig" in function or "InstanceId" in function)
            ):
                free = [gpuprobe.get_free_memory_bytes(i) for i in range(gpuprobe.device_count())]
                assert free == [card.memory_free for card in cards]
