"""The energy meter, and the simulated sensors that it is tested on.

The bounds here hold on a busy machine. The benchmark has the close ones.
"""

import math
import time

import numpy as np
import pytest
from support import wait_until

import gpuprobe
from gpuprobe import Sampler, measure

pytestmark = pytest.mark.slow

ENERGY = "nvmlDeviceGetTotalEnergyConsumption"
real = pytest.mark.gpu_sim("single", h100_costs=True, real_sensors=True)


@real
def test_real_sensors_step_and_lag(gpu_sim):
    card = gpu_sim.gpus[0]
    gpu_sim.set_latency(None, 0)
    card.power, card.gpu_util = 100, 0
    time.sleep(1.2)
    with Sampler(["power", "power_instant", "energy", "gpu_util"], 0.001) as sampler:
        card.power, card.gpu_util, changed = 600, 100, time.monotonic()
        wait_until(lambda: sampler.latest("power") == 600)
    history = {name: values.ravel() for name, values in sampler.history().items()}
    seconds = history["time"][-1] - history["time"][0]
    for name in ("power", "power_instant", "energy", "gpu_util"):
        assert len(set(history[name])) <= seconds / 0.1 + 3
    assert history["time"][-1] > changed + 0.9
    assert (history["power_instant"] >= history["power"]).all()
    assert (history["power_instant"][-1], history["gpu_util"][-1]) == (600, 100)
    before, counted = card.true_energy, gpuprobe.device(0).energy()
    assert before - 60.001 <= counted <= card.true_energy


@pytest.mark.gpu_sim("mixed", real_sensors=True)
def test_an_a100s_power_is_not_averaged(gpu_sim):
    gpu_sim.gpus[1].power = 333
    time.sleep(0.15)
    assert gpuprobe.physical_devices()[1].power() == 333


@pytest.mark.gpu_sim("single", h100_costs=True)
def test_the_simulator_tells_how_long_the_driver_was_held(gpu_sim):
    gpu = gpuprobe.device(0)
    for metric, cost in {"energy": 3.3e-3, "power_brake_time": 0.6e-3, "power": 0.5e-6}.items():
        held, began = gpu_sim.seconds_held, time.monotonic()
        gpu.read(metric)
        assert cost <= gpu_sim.seconds_held - held <= time.monotonic() - began
    assert gpu_sim.driver_lock
    with pytest.raises(ValueError, match=r"id from nvml\.h"):
        gpu_sim.set_field_latency("power", 1)


def test_the_true_energy_is_not_the_counters(gpu_sim):
    card, gpu = gpu_sim.gpus[0], gpuprobe.device(0)
    before, card.energy, card.energy_frozen = card.true_energy, 7, True
    frozen = gpu.energy()
    time.sleep(0.05)
    assert gpu.energy() == frozen < 7 + card.true_energy - before
    card.energy_frozen = False
    time.sleep(0.01)
    assert frozen < gpu.energy() < 7 + card.true_energy - before - 0.04 * card.power


@real
@pytest.mark.parametrize("is_given", [False, True])
def test_at_a_steady_power_every_window_is_right_however_the_counter_steps(gpu_sim, is_given):
    watts, sampler = gpu_sim.gpus[0].power, Sampler().start() if is_given else None
    for seconds in (0, 0.03, 0.45, 0, 0.17, 0.52):
        with measure(sampler=sampler) as m:
            time.sleep(seconds)
        if m.seconds < 0.5:  # A longer stall of the sampler would leave it to the counter alone.
            assert m.energy[0] == pytest.approx(watts * m.seconds, rel=0.02)
        assert m.energy_source[0] == "power" or m.seconds > 0.33
    assert m.energy_source[0] == "counter"
    assert m.energy[0] == pytest.approx(watts * m.seconds, abs=watts * 0.1)
    assert m.change("energy")[0] == pytest.approx(m.energy[0], abs=watts * 0.2)


@real
def test_short_windows_add_up_and_none_is_empty(gpu_sim):
    card, parts, true = gpu_sim.gpus[0], [], 0
    with measure() as whole:
        for step in range(100):
            card.power = (150, 650)[step // 7 % 2]
            with measure() as m:
                before = card.true_energy
                time.sleep(0.04)
                true += card.true_energy - before
            parts.append([m.energy[0], m.seconds])
    joules, seconds = np.array(parts).T
    assert (joules > 30 * seconds).all()
    assert joules.sum() == pytest.approx(true, rel=0.15)
    assert joules.sum() == pytest.approx(whole.energy[0] * seconds.sum() / whole.seconds, rel=0.15)
    assert gpu_sim.calls(ENERGY) < 5 + whole.seconds * 4


@real
def test_the_counter_corrects_a_power_sensor_that_misses_the_load(gpu_sim):
    card = gpu_sim.gpus[0]
    card.power = 400
    card._gpu.whole.sensors[gpuprobe.sim._sensors.SLOTS["power_instant"]].span_ns = 0
    card.power_instant = 150

    def watts():
        with measure() as m:
            time.sleep(0.05)
        return m.energy[0] / m.seconds

    assert watts() < 300
    wait_until(lambda: np.mean([watts() for _ in range(20)]) == pytest.approx(400, rel=0.1))


@real
@pytest.mark.parametrize("fault", ["missing", "reset", "frozen", "frozen later", "jump"])
def test_a_bad_counter_falls_back_to_power_and_says_so(gpu_sim, fault):
    card = gpu_sim.gpus[0]
    card.energy = None if fault == "missing" else 1e6
    card.energy_frozen = fault == "frozen"
    with measure(interval={"energy": 0.1}) as m:
        time.sleep(0.3)
        if fault in ("reset", "jump"):
            card.energy = 0 if fault == "reset" else 1e11
        card.energy_frozen = "frozen" in fault
        time.sleep(0.6)
    assert m.energy_source[0] == "power"
    assert m.energy[0] == pytest.approx(card.power * m.seconds, rel=0.02)
    assert "Integrated from power" in str(m)


@real
def test_without_a_power_sensor_both_ends_read_the_counter(gpu_sim):
    card = gpu_sim.gpus[0]
    watts, card.power, card.power_instant = card.power, None, None
    for _ in range(2):
        with measure() as m:
            time.sleep(0.25)
        assert m.energy_source[0] == "counter"
        assert m.energy[0] == pytest.approx(watts * m.seconds, abs=watts * 0.11)
        assert math.isnan(m.peak_power[0])


@pytest.mark.gpu_sim("single", h100_costs=True)
def test_naming_energy_reads_the_counter_at_both_ends(gpu_sim):
    card = gpu_sim.gpus[0]
    for _ in range(3):
        calls = gpu_sim.calls(ENERGY)
        with measure(metrics="energy") as m:
            inside = card.energy
        assert gpu_sim.calls(ENERGY) >= calls + 2
        assert m.peak("energy")[0] - m.change("energy")[0] <= inside < m.peak("energy")[0]


@pytest.mark.gpu_sim("single")
def test_a_counter_that_does_not_step_is_taken_at_its_word(gpu_sim):
    card = gpu_sim.gpus[0]
    with measure() as m:
        card.power, before = 650, card.true_energy
        time.sleep(0.3)
        card.power, true = 70, card.true_energy - before
    assert true - 3 <= m.energy[0] <= true + 650 * (m.seconds - 0.3) + 3


@real
@pytest.mark.parametrize("fault", ["freeze", "thaw", "reset"])
def test_a_counter_that_falls_short_between_two_readings_is_not_believed(gpu_sim, fault):
    card = gpu_sim.gpus[0]
    card.energy = 0
    with measure() as m:
        time.sleep(0.15 if fault != "reset" else 0.55)
        if fault == "reset":
            card.energy = 0
        else:
            card.energy_frozen = True
            time.sleep(0.55)
            card.energy_frozen = fault == "freeze"
        time.sleep(0.15)
    assert m.energy_source[0] == "power"
    assert m.energy[0] == pytest.approx(card.power * m.seconds, rel=0.05)


@real
@pytest.mark.parametrize("interval", [0.01, 2])
@pytest.mark.parametrize(("before", "after"), [(100, 600), (700, 70)])
def test_a_window_after_a_pause_has_the_power_of_its_own_time(gpu_sim, interval, before, after):
    card = gpu_sim.gpus[0]
    card.power = before
    time.sleep(0.15)
    with Sampler(interval=interval) as sampler:
        with measure(sampler=sampler):
            card.power = after
        time.sleep(0.3)
        with measure(sampler=sampler) as m:
            time.sleep(0.02)
    assert m.energy[0] == pytest.approx(after * m.seconds, rel=0.1)


@pytest.mark.gpu_sim("mixed", h100_costs=True)
@pytest.mark.parametrize("is_locked", [False, True])
@pytest.mark.parametrize("devices", [[0], [0, 1]])
def test_a_hang_leaves_no_energy_in_a_row_of_another_time(gpu_sim, is_locked, devices):
    gpu_sim.driver_lock = is_locked
    with Sampler(devices=devices) as sampler:
        for card in gpu_sim.gpus:
            card.hang()
        time.sleep(1.6)
        healed = time.monotonic()
        for card in gpu_sim.gpus:
            card.heal()
        time.sleep(0.3)
    history = sampler.history()
    times, read_at = history["time"][:, None], history.read_at["energy"]
    assert (read_at[-1] > healed).all()
    assert not (np.abs(times - read_at) > 1.2).any()


@pytest.mark.gpu_sim(
    "h100", real_sensors=True, latencies={"nvmlDeviceGetTotalEnergyConsumption": 0.06}
)
def test_a_counter_too_slow_to_show_its_steps(gpu_sim):
    def true():
        return np.array([card.true_energy for card in gpu_sim.gpus])

    for card in gpu_sim.gpus:
        card.power = 100
    time.sleep(0.3)
    with gpuprobe.measure() as m:
        start = true()
        time.sleep(0.3)
        for card in gpu_sim.gpus:
            card.power = 700
        time.sleep(2)
        joules = true() - start
    assert [*m.energy] == pytest.approx(joules, rel=0.1)
