"""Loads with a known energy, and what sensors like an H100's show of them. The times are given."""

import math
from bisect import bisect_right
from itertools import accumulate, cycle

from gpuprobe import _core
from gpuprobe._usage.energy import Metered, energy_of

START = 10.0  # The loads begin at 0, so that a mean always has its second.


class Load:
    """From pairs of seconds and watts. The last level goes on."""

    def __init__(self, levels):
        seconds, self.watts = zip(*levels, strict=True)
        self.since = [0, *accumulate(seconds)][:-1]
        self.before = [0, *accumulate(map(math.prod, levels))]

    def until(self, time):
        at = bisect_right(self.since, time) - 1
        return self.before[at] + self.watts[at] * (time - self.since[at])

    def joules(self, start, end):
        return self.until(end) - self.until(start)


def square(period, duty, low, high, seconds):
    pair = cycle([(period * duty, high), (period * (1 - duty), low)])
    return [next(pair) for _ in range(2 * math.ceil(seconds / period))]


def any_load(rng, seconds):
    low, high = rng.choice([70, 100, 150, 300]), rng.choice([500, 650, 700])
    seconds, duty = seconds + 4, rng.uniform(0.25, 0.75)
    kinds = [
        square(rng.choice([0.1, 0.1, 0.05, 0.2, 0.101, 0.3]), duty, low, high, seconds),  # In step.
        square(rng.uniform(0.03, 2), duty, low, high, seconds),
        [(rng.uniform(0.01, 0.3), rng.uniform(low, high)) for _ in range(10 * seconds)],
        [(rng.uniform(0.1, 1), (low, high)[i % 2]) for i in range(4 * seconds)],
        [(1, rng.uniform(low, high))],
    ]
    before = START - rng.choice([0, 0.3, 3]), rng.choice([low, high])
    return Load([before, *rng.choice(kinds)])


def replay(rng, load, blocks, *, suspended=(0, 0), gain=1, has_mean=True, limit=700):
    """What the meter makes of each block. `gain` is the counter's, and None if there is none."""
    phase, readings = rng.uniform(0, 0.1), []
    time, count_at, end = START - rng.choice([0.005, 3]), 0, blocks[-1][1] + 0.06
    while time < end:
        if suspended[0] < time < suspended[1]:
            time = count_at = suspended[1]
        step = (time - phase) // 0.1 * 0.1 + phase
        counter = math.nan
        if gain is not None and time >= count_at:
            counter = gain * load.until(step)
            count_at = time + (0.92 if readings else rng.uniform(0, 0.92))
        mean = round(load.joules(step - 1, step), 3) if has_mean else math.nan
        instant = round(load.joules(step - 0.025, step) / 0.025, 3)
        readings.append((time, instant, mean, counter, limit))
        time += 0.02 + rng.uniform(-0.002, 0.002)
    return [
        energy_of(Metered(*fields), end - start, end - start < 1)
        for fields, (start, end) in zip(_core.replay_power(readings, blocks), blocks, strict=True)
    ]
