"""Windows whose figures are partial, or cannot be true."""

import time

import pytest
from support import python

from gpuprobe import Sampler, measure


@pytest.mark.gpu_sim("single")
def test_a_window_flags_a_power_that_its_card_cannot_draw(gpu_sim):
    card = gpu_sim.gpus[0]
    card.power_limit = card.power_limit_default = 35
    card.power = 588
    with measure(health=True) as m:
        time.sleep(0.05)
    with measure() as ends_lost:
        time.sleep(0.05)
        card.lost = True
    card.lost = False
    [doubt] = m.doubts[0]
    assert ends_lost.doubts[0] == [doubt]
    assert "588 W cannot be true under a limit of 35 W" in doubt
    assert m.warnings[0] == m.to_dict()["devices"][0]["doubts"] == [doubt]
    assert str(m).count(doubt) == m.scalars()["gpu0/doubts"] == 1
    card.power = 40
    with measure() as m:
        time.sleep(0.05)
    assert m.doubts[0] == []


@pytest.mark.gpu_sim("single")
@pytest.mark.parametrize(("gain", "seconds"), [(0.57, 1.2), (10, 1.6), (0, 0.5)])
def test_a_window_says_when_its_two_sensors_disagree(gpu_sim, gain, seconds):
    gpu_sim.gpus[0].energy_gain = gain
    with measure() as m:
        time.sleep(seconds)
    assert "The energy counter disagrees with the power" in str(m)


@pytest.mark.gpu_sim("single")
def test_scalars_carry_what_the_table_says(gpu_sim):
    with measure() as m:
        pass
    scalars = m.scalars()
    assert {key[10:] for key in scalars if key.startswith("too_short/")} == {*m.too_short} != set()
    assert ("gpu0/energy_from_power" in scalars) == (m.energy_source[0] == "power")
    with measure() as m:
        gpu_sim.gpus[0].hang()
    assert m.scalars()["stale"] == 1


def test_an_energy_counter_that_jumps_is_not_believed(gpu_sim):
    card = gpu_sim.gpus[0]
    with measure(0) as m:
        time.sleep(0.2)
        card.energy = 1e11
    assert m.energy_source[0] != "counter"
    assert not m.energy[0] > card.power * m.seconds * 1.01


def test_a_peak_that_was_not_sampled_says_so(gpu_sim):
    with measure(sampler=Sampler("power")) as m:
        pass
    assert "its sampler does not read memory_used" in str(m)


def test_a_forked_child_is_told_that_the_window_and_the_stats_are_frozen(
    gpu_sim, forking_beside_threads
):
    output = python("""
        import os, gpuprobe
        with gpuprobe.Sampler() as sampler, gpuprobe.measure(sampler=sampler) as m:
            child = os.fork()
        if child == 0:
            print(sampler.stats().stale, m.errors[0], flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output.startswith("True The results are partial") and "before a fork" in output
