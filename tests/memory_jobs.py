"""Seeded jobs whose memory has a known story, as the record that a timeline would keep."""

import math
import random

from gpuprobe._timeline.memory_history import MemoryHistory, Point
from gpuprobe._timeline.reading import Record

MIB, GIB = 2**20, 2**30
TOTAL = 80 * GIB
SOUND = ("steady", "warm-up", "cache that fills", "evaluation", "growing neighbour", "requests")
CAUSES = ("leak", "other_process", "cache", "outside_torch", "tensors", "unknown")
PHASES = ("rollout", "update")


def job(kind, steps, seed, *, runs_out=False):
    """Gives the record, and for a leak its bytes for each step and its span."""
    rng = random.Random(f"{kind} {steps} {seed}")
    period, start = 10 ** rng.uniform(-1.5, 1), rng.uniform(0, 300)
    base, work = rng.uniform(4, 20) * GIB, rng.uniform(2, 15) * GIB
    noise = 10 ** rng.uniform(0, 2) * MIB  # Batches differ in length.
    grown = rng.uniform(25, 40) * GIB if runs_out else rng.uniform(2, 20) * GIB
    leak, leaky = grown / steps * (kind == "leak"), rng.choice(PHASES)
    filled, every = rng.uniform(0.05, 0.5) * steps, max(5, int(steps * rng.uniform(0.05, 0.4)))
    is_curved, neighbour = rng.random() < 0.5, rng.choice([0, 0, GIB / 2, 3 * GIB])
    arrives = rng.choice([0, rng.uniform(0.2, 0.95) * steps])

    def tensors(step):
        extra = {
            "warm-up": base * min(1, step / 4),
            "cache that fills": grown
            * (1 - math.exp(-4 * step / filled) if is_curved else min(1, step / filled)),
            "requests": grown * (step % max(3, steps // 5)) / steps,  # A cache that each one frees.
            "evaluation": GIB * (step >= every) + GIB / 4 * (step >= 2 * every),
        }
        return base + leak * step + extra.get(kind, 0) + abs(rng.gauss(0, noise))

    def others(step):
        if kind == "growing neighbour":
            return 30 * GIB * step / steps
        return neighbour + 30 * GIB * (kind == "other_process" and step >= arrives)

    history, time, stride = MemoryHistory(), start, max(1, steps // 150)
    outside = GIB * rng.uniform(0.5, 2) + 25 * GIB * (kind == "outside_torch")
    ends = []
    for step in range(0, steps, stride):  # A timeline sees the ends of only some of so many.
        level = tensors(step)
        for number, name in enumerate(PHASES):
            at = time + number * period / 2
            history.add_span_end(at, name, True, level)
            room = TOTAL - level - work - outside - others(step)
            history.add(Point(at + period / 4, level + work, outside, room, others(step)))
            level += leak * (name == leaky)
            history.add_span_end(at + period * 0.49, name, False, level)
        time += stride * period * rng.uniform(0.9, 1.1)
        ends.append(time)
        if kind == "evaluation" and (step + stride) // every > step // every:
            history.add(Point(time, level + 2 * work, outside))
            time += 3 * period
        if kind == "leak" and (step == 0 or rng.random() < 0.03):  # A compilation, a checkpoint.
            time += rng.uniform(0, 0.1) * steps * period

    def totals(name, share):
        times = {"seconds": share * period * steps, "first": start, "ends": ends[-1:]}
        return {"name": name, "count": steps, "some_ends": (stride, ends), **times}

    memory = {"history": {"gpu0": history.to_dict()}}
    if runs_out:
        free, cache = (
            rng.uniform(0, 0.3) * GIB,
            rng.uniform(0, 3) * GIB + 20 * GIB * (kind == "cache"),
        )
        parts = {"cache": cache, "outside_torch": outside, "others": others(steps), "free": free}
        parts["tensors"] = TOTAL - sum(parts.values())
        if kind == "unknown":  # The driver does not say whose the rest is.
            parts |= {"tensors": parts["tensors"] - 30 * GIB, "outside_torch": None, "others": None}
        wanted = free + rng.uniform(0.01, 4) * GIB
        memory["oom"] = {"tag": "gpu0", "total": TOTAL, "wanted": wanted, "time": time, **parts}
        memory["oom"] |= {
            "span": "update",
            "allowed": None,
            "processes": [("pid 7 (serve)", others(steps))],
        }
    spans = [totals("step", 1), *(totals(name, 0.49) for name in PHASES)]
    return Record({"rank": 3, "pid": 1}, spans, {}, [], [], time, None, memory), leak, leaky
