"""Seeded histories of jobs whose slow rank is known. The core sums them up, from given times."""

import json
import re
from dataclasses import dataclass, field

from gpuprobe import _core
from gpuprobe._timeline.reading import VERSION, event_line, read_array


def record_of(steps, **process):
    return read_array(text_of(steps, **process))


def text_of(steps, *, rank=None, size=None, host="a", started=0, stall_after=0):
    """`steps` are as for `_core.replay_spans`, with plain names."""
    header = {
        "version": VERSION,
        "host": host,
        "pid": 1,
        "program": "train.py",
        "job": "",
        "rank": rank,
        "world_size": size,
        "own_device": None,
        "started": started,
        "metrics": [],
        "devices": [],
        "series": [],
    }
    steps = [(time, json.dumps(name), what) for time, name, what in steps]
    text = _core.replay_spans(steps, stall_after, (size or 1) > 1)
    text = re.sub(r'"started":[^,]*', f'"started":{started}', text)
    return f"[\n{event_line('M', 'gpuprobe_timeline', 0, header)},\n{text}"


@dataclass
class Job:
    """The spans' names give nothing away, and there is no word from torch."""

    size: int
    steps: int
    jitter: float
    phases: dict  # Seconds by name. The collective is "c", and the rest is work.
    slow: dict = field(default_factory=dict)  # By rank and name: a factor.
    pauses: dict = field(default_factory=dict)  # Likewise: how often it pauses, and how long.
    pauses_for_gc: bool = True
    spanned: tuple = ("step", "data", "a", "b", "c", "d")

    def records(self, rng):
        return [*map(read_array, self._texts(rng))]

    def save(self, rng, folder):
        """The clocks agree, as far as it takes to be one run."""
        for rank, text in enumerate(self._texts(rng, (0.002, 0.3))):
            end = event_line("M", "gpuprobe_end", 0, {"ending": "it finished"})
            (folder / f"{rank}.timeline.json").write_text(f"{text}{end}\n]\n")

    def _texts(self, rng, clocks=(0.002, 0.3, 5, 3600)):
        now, lines = [rng.uniform(0, 0.3) for _ in range(self.size)], [[] for _ in range(self.size)]
        # Some ranks start their timelines late, and some hosts' clocks are seconds apart.
        skipped = [rng.choice((0, 0, 0, 1, 3)) for _ in now]
        per_host = rng.choice((1, 1, 2, 8))
        offsets = [rng.choice(clocks) * rng.uniform(-1, 1) for _ in now]

        def note(rank, name, what):
            if step >= skipped[rank] and (
                name in self.spanned or (not name and self.pauses_for_gc)
            ):
                lines[rank].append((now[rank], name, what))

        for step in range(self.steps):
            for rank in range(self.size):
                note(rank, "step", "(")
            for name, seconds in self.phases.items():
                together = max(now) + seconds * rng.lognormvariate(0, self.jitter)
                for rank in range(self.size):
                    note(rank, name, "(")
                    every, pause = self.pauses.get((rank, name), (0, 0))
                    if every and (step + rank) % every == 0:
                        note(rank, "", "<")
                        now[rank] += pause
                        note(rank, "", ">")
                    work = seconds * self.slow.get((rank, name), 1)
                    work *= rng.lognormvariate(0, self.jitter) * (
                        rng.uniform(5, 30) if not step else 1
                    )
                    now[rank] = together + rng.uniform(0, 1e-4) if name == "c" else now[rank] + work
                    note(rank, name, ")")
            for rank in range(self.size):
                note(rank, "step", ")")
        return [
            text_of(
                [*lines[rank], (now[rank], "", ".")],
                rank=rank,
                size=self.size,
                host=f"node{rank // per_host}",
                started=1e9 + offsets[rank // per_host],
            )
            for rank in range(self.size)
        ]


def sound_job(rng):
    step = rng.choice((0.1, 0.3, 1, 5))
    shares = {
        "data": (0.005, 0.08),
        "a": (0.2, 0.4),
        "b": (0.3, 0.6),
        "c": (0.01, 0.2),
        "d": (0.05, 0.15),
    }
    return Job(
        size=rng.choice((2, 2, 3, 4, 8)),
        steps=rng.choice((20, 30, 60)),
        jitter=rng.uniform(0.02, 0.15),
        phases={name: step * rng.uniform(*share) for name, share in shares.items()},
    )
