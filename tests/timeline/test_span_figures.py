"""What a timeline says that the GPUs did in each span."""

import math
import time

import pytest
from support import wait_until
from timelines import events_of

import gpuprobe
from gpuprobe import Timeline, span

GIB = 2**30
pytestmark = [pytest.mark.slow, pytest.mark.gpu_sim("single")]


def texts(timeline):
    return [event["text"] for event in timeline.summary().events]


def test_phases_on_sensors_that_step_and_lag(gpu_sim):
    card, true = gpu_sim.gpus[0], {"rollout": 0, "train": 0}
    gpu_sim.real_sensors = True
    gpu_sim.use_h100_costs()
    with Timeline(metrics=["temperature", "pcie_replays"]) as timeline:
        for name, watts, size in [("rollout", 200, 60), ("train", 600, 20)] * 2:
            card.power, card.memory_used, card.temperature = watts, size * GIB, size + 20
            with span(name):
                true[name] -= card.true_energy
                time.sleep(0.5)
                card.pcie_replays += name == "train"
                time.sleep(1.5)
                true[name] += card.true_energy
                card.memory_used = 0
    summary = timeline.summary()
    rollout, train = summary["rollout"], summary["train"]
    assert {name: summary[name].energy[0] for name in true} == pytest.approx(true, rel=0.1)
    assert (rollout.mean_power[0], train.mean_power[0]) == pytest.approx((200, 600), rel=0.1)
    assert (rollout.peak_memory[0], train.peak_memory[0]) == (60 * GIB, 20 * GIB)
    assert train.mean("temperature")[0] == pytest.approx(40, rel=0.15)
    assert [each.change("pcie_replays")[0] for each in (rollout, train)] == [0, 2]
    assert rollout.too_short == ()
    assert summary.scalars()["train/gpu0/energy"] == train.energy[0]
    with pytest.raises(ValueError, match="Name it in the Timeline"):
        train.mean("fan_speed")


def test_a_window_and_a_span_have_the_same_figures_and_doubts(gpu_sim):
    card = gpu_sim.gpus[0]
    gpu_sim.real_sensors, card.power, card.energy_gain, card.clock_reasons = True, 100, 2, 0x4
    time.sleep(0.15)
    with Timeline() as timeline:
        card.power = 600
        with gpuprobe.measure(health=True) as window, span("a"):
            card.memory_used = card.memory_used + GIB
            time.sleep(1.2)
    found = timeline.summary()["a"]
    for name in ("peak_memory", "energy", "mean_power", "peak_power", "throttled"):
        assert getattr(found, name)[0] == pytest.approx(getattr(window, name)[0], rel=0.05), name
    assert (found.mean_power[0], found.memory_change[0]) == (pytest.approx(600, rel=0.05), GIB)
    for each in (window, found):
        [doubt] = each.doubts[0]
        assert ("counter disagrees" in doubt, each.too_short) == (True, ())
        assert (str(each).count(doubt), each.scalars()["gpu0/doubts"]) == (1, 1)


def test_a_metric_that_looks_back_counts_for_the_time_before_it(gpu_sim):
    card = gpu_sim.gpus[0]
    card.tensor_active = 0
    with Timeline(metrics="tensor_active", interval={"tensor_active": 0.2}) as timeline:
        card.tensor_active = 80
        with span("a"):
            time.sleep(0.7)
    assert timeline.summary()["a"].mean("tensor_active")[0] == pytest.approx(80, rel=0.1)


def test_what_cannot_be_resolved_is_flagged_and_not_logged(gpu_sim):
    with Timeline() as timeline:
        with span("blink"):
            pass
        with span("short"):
            time.sleep(0.1)
    summary = timeline.summary()
    assert summary["blink"].too_short == ("memory_used", "gpu_util", "power", "energy")
    assert summary["short"].too_short == ("gpu_util", "power", "energy")
    logged = [key for key in summary.scalars() if "gpu0" in key]
    assert logged == ["short/gpu0/peak_memory", "short/gpu0/memory_change"]
    assert "~ The spans are too short" in str(summary)


@pytest.mark.gpu_sim("h100")
def test_devices_are_named_as_anywhere_else(gpu_sim, visible):
    visible("5,2")
    gpu_sim.gpus[5].memory_used, gpu_sim.gpus[2].memory_used = 5 * GIB, 2 * GIB
    with Timeline() as timeline, span("a"):
        time.sleep(0.1)
    assert timeline.summary()["a"].peak_memory[1] == 2 * GIB
    assert timeline.summary().scalars()["a/gpu5/peak_memory"] == 5 * GIB


@pytest.mark.gpu_sim("mig")
def test_a_slice_has_its_memory_and_no_made_up_energy(gpu_sim):
    part = gpuprobe.device(gpu_sim.gpus[1].slices[0].uuid)
    with Timeline(devices=part) as timeline, span("a"):
        time.sleep(0.1)
    found = timeline.summary()["a"]
    assert found.peak_memory[part] == part.memory().used
    assert math.isnan(found.mean_utilization[part])


@pytest.mark.gpu_sim("mixed")
@pytest.mark.parametrize("fault", ["lost", "hung"])
def test_a_gpu_that_fails_costs_only_its_own_figures(gpu_sim, fault):
    with Timeline() as timeline:
        with span("across"):
            time.sleep(0.2)
            if fault == "lost":
                gpu_sim.gpus[1].lost = True
            else:
                gpu_sim.gpus[1].hang("nvmlDeviceGetMemoryInfo_v2")
            wait_until(lambda: texts(timeline))
            time.sleep(1)
        with span("after"):
            time.sleep(0.1)
    gpu_sim.heal()
    summary = timeline.summary()
    failed, sound = sorted(summary["across"].energy.devices, key=lambda gpu: -gpu.nvml_index)
    assert ("lost" if fault == "lost" else "stopped answering") in texts(timeline)[0].lower()
    assert {"memory_used", "energy"} <= {*summary["across"].partial[failed]}
    assert summary["across"].partial[sound] == ()
    assert math.isnan(summary["after"].peak_memory[failed])
    assert not [key for key in summary.scalars() if "gpu1" in key]


def test_the_trace_has_tracks_and_marks(gpu_sim, tmp_path):
    card = gpu_sim.gpus[0]

    def marks():
        return {event["name"] for event in events_of(timeline, tmp_path, "i")}

    with Timeline(metrics="temperature") as timeline:
        card.clock_reasons, card.memory_used = 0x20, 7 * GIB
        card.add_process(4_000_000, 0)
        card.raise_xid(79)
        wait_until(lambda: len(marks()) == 3)
        card.clock_reasons = 0
        wait_until(lambda: len(marks()) == 4)
    assert marks() == {
        "Xid 79",
        "gpu0 used by another process",
        "gpu0 throttled by heat or the hardware",
        "gpu0 no longer throttled by heat or the hardware",
    }
    last = {each["name"]: each["args"]["value"] for each in events_of(timeline, tmp_path, "C")}
    names = ["memory_used", "gpu_util", "sm_clock", "power", "power_instant", "temperature"]
    assert last.keys() == {"host memory", *(f"gpu0 {name}" for name in names)}
    assert last["gpu0 memory_used"] == 7 * GIB
    assert texts(timeline) == ["Xid 79 on gpu0. Reboot the node."]
