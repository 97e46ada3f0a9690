"""The meter as a function of a history of readings, on seeded loads with a known energy."""

import random

import pytest
from sensors import START, Load, any_load, replay

SEEDS = range(150)


def error(load, block, energy):
    return abs(energy.joules / load.joules(*block) - 1)


def in_turn(seconds, count):
    return [(START + i * seconds, START + (i + 1) * seconds) for i in range(count)]


@pytest.mark.parametrize("how", ["awake", "suspended", "no counter"])
def test_any_block_of_ten_seconds(how):
    for seed in SEEDS:
        rng, block = random.Random(seed), (START, START + 10)
        since = START + rng.uniform(0, 6)
        options = {
            "suspended": {"suspended": (since, min(since + rng.uniform(0.3, 8), START + 9.999))},
            "no counter": {"gain": None},
        }
        load = any_load(rng, 10)
        [energy] = replay(rng, load, [block], **options.get(how, {}))
        assert (error(load, block, energy) < 0.05, energy.doubts) == (True, ()), seed
        assert energy.source == ("power" if how == "no counter" else "counter"), seed


@pytest.mark.parametrize(("seconds", "levels"), [(2, (70, 700)), (1.1, (700, 300))])
@pytest.mark.parametrize("has_mean", [True, False])
def test_phases_that_alternate(seconds, levels, has_mean):
    for seed in SEEDS[:60]:
        watts, blocks = levels * 3, in_turn(seconds, 6)
        load = Load([(START, levels[1]), *((seconds, each) for each in watts)])
        energies = replay(random.Random(seed), load, blocks, has_mean=has_mean)
        assert [each.mean_watts for each in energies] == pytest.approx(watts, rel=0.1), seed
        assert [each.peak_watts for each in energies] == pytest.approx(watts, rel=0.1), seed
        assert not any(each.doubts for each in energies), seed


def test_the_sensors_lag_is_made_up_for():
    load, block = Load([(START + 0.3, 100), (1, 700)]), (START, START + 2.3)
    joules = [replay(random.Random(seed), load, [block])[0].joules for seed in SEEDS]
    # They show the step 62 ms late on average, which is 37 J.
    assert sum(joules) / len(joules) == pytest.approx(load.joules(*block), abs=10)


def test_short_windows_that_follow_each_other():
    for seed in SEEDS:
        rng = random.Random(seed)
        load, blocks = any_load(rng, 11), in_turn(0.05 + rng.choice([0, 0.0002, 0.001]), 200)
        total = sum(each.joules for each in replay(rng, load, blocks))
        assert total == pytest.approx(load.joules(START, blocks[-1][1]), rel=0.05), seed


def test_bursts():
    for seed in SEEDS:
        rng = random.Random(seed)
        pause = rng.choice([0.05, 0.35, 0.85, None])
        pairs = [((0.15, 700), (pause or rng.uniform(0.1, 1), 100)) for _ in range(12)]
        load = Load([(START, 100), *(level for pair in pairs for level in pair)])
        blocks = [(load.since[i], load.since[i + 1]) for i in range(1, 25, 2)]
        total = sum(each.joules for each in replay(rng, load, blocks))
        assert total == pytest.approx(12 * 0.15 * 700, rel=0.15), seed


def test_what_has_no_mark_is_right_and_little_is_marked():
    """But for a change in the block's first or last 0.1 s, which no sensor shows."""
    marked = 0
    for seed in range(600):
        rng = random.Random(seed)
        load, block = any_load(rng, 5), (START, START + rng.choice([1, 2]) * rng.uniform(1, 1.3))
        [energy] = replay(rng, load, [block])
        marked += bool(energy.doubts) and block[1] >= START + 2
        changes = [time for time in load.since if block[0] < time < block[1]]
        is_hidden = changes and min(changes[0] - block[0], block[1] - changes[-1]) < 0.125
        assert energy.doubts or error(load, block, energy) < (0.3 if is_hidden else 0.1), seed
    assert marked < 15


def test_no_block_alters_another():
    load, block = any_load(random.Random(3), 10), (START, START + 10)
    [alone] = replay(random.Random(0), load, [block])
    assert replay(random.Random(0), load, [*in_turn(0.05, 190), block])[-1] == alone


@pytest.mark.parametrize("gain", [0, 0.57, 1.4, 10])
def test_a_counter_that_disagrees_with_both_powers(gain):
    for seed in SEEDS[:40]:
        load, block = Load([(START, 100), (1, 500)]), (START, START + 3)
        [energy] = replay(random.Random(seed), load, [block], gain=gain)
        assert "counter disagrees" in energy.doubts[0], seed
        assert (energy.joules, energy.source) == (pytest.approx(1500, rel=0.02), "power"), seed


def test_with_no_mean_a_load_in_step_goes_by_the_counter():
    for seed in SEEDS[:40]:
        load, block = Load([(0.05, 700), (0.05, 100)] * 250), (START, START + 10)
        [energy] = replay(random.Random(seed), load, [block], has_mean=False)
        assert error(load, block, energy) < 0.05, seed


def test_with_no_mean_a_short_block_in_step_is_mostly_near_or_marked():
    """Two readings of the counter, each up to 0.1 s old, take the rest for a steady load."""
    unmarked = []
    for seed in SEEDS:
        rng, load = random.Random(seed), Load([(0.05, 385), (0.05, 55)] * 250)
        block = START + 2, START + rng.uniform(3, 4.5)
        [energy] = replay(rng, load, [block], has_mean=False)
        unmarked += [] if energy.doubts else [error(load, block, energy)]
    assert sum(each > 0.1 for each in unmarked) < 0.06 * len(SEEDS)
    assert max(unmarked) < 0.3


@pytest.mark.parametrize("gain", [0.5, 2])
def test_a_block_with_one_reading_of_a_wrong_counter(gain):
    for seed in SEEDS[:40]:
        [energy] = replay(
            random.Random(seed), Load([(1, 200)]), [(START + 2, START + 3)], gain=gain
        )
        assert (energy.joules, len(energy.doubts)) == (pytest.approx(200), 1), seed


@pytest.mark.parametrize(("seconds", "what"), [(0.2, "peak"), (3, "mean")])
def test_a_power_that_the_card_cannot_draw(seconds, what):
    load = Load([(START + 0.5, 100), (seconds, 600), (1, 100)])
    [energy] = replay(random.Random(0), load, [(START, START + 4)], limit=160)
    assert energy.doubts[0].startswith(f"A {what} of")
