"""For test_types.py. Both checkers must object to the lines marked "wrong", and to no other."""

from collections.abc import Callable
from typing import Literal

from typing_extensions import assert_type

import gpuprobe
from gpuprobe import Measurement, aio, distributed, patches


@gpuprobe.measure()
def step(batch: int, *, scale: float = 1) -> str:
    return ""


@gpuprobe.span("load")
def load(path: str) -> bytes:
    return b""


@gpuprobe.nvml_context()
def count(device: int) -> int:
    return 0


class Trainer:
    @gpuprobe.measure()
    def step(self, batch: int) -> str:
        return ""

    @gpuprobe.span("serve")
    @gpuprobe.measure()
    async def serve(self, batch: int) -> str:
        return ""

    @classmethod
    @gpuprobe.measure()
    def restore(cls, path: str) -> int:
        return 0

    @staticmethod
    @gpuprobe.measure()
    def prepare(path: str) -> int:
        return 0

    @gpuprobe.span("save")
    def save(self, path: str) -> int:
        return 0


async def decorators_keep_signatures(trainer: Trainer) -> Callable[[int], str]:
    assert_type(step(batch=1, scale=2), str)
    assert_type(load("a"), bytes)
    assert_type(count(0), int)
    assert_type(trainer.step(batch=1), str)
    assert_type(Trainer.step(trainer, 1), str)
    assert_type(await trainer.serve(1), str)
    assert_type(Trainer.restore("a") + trainer.restore("a"), int)
    assert_type(Trainer.prepare("a") + trainer.prepare("a"), int)
    assert_type(trainer.save("a"), int)
    step("1")  # wrong
    load(1)  # wrong
    count()  # wrong
    trainer.step("1")  # wrong
    trainer.save()  # wrong
    Trainer.restore(1)  # wrong
    Trainer.prepare(1)  # wrong
    return trainer.step


def a_measured_function_has_its_measurement(trainer: Trainer) -> None:
    assert_type(step.measurement, Measurement)
    assert_type(step.measurement.energy[0], float)
    assert_type(step.__name__, str)
    assert_type(trainer.step.measurement, Measurement)
    assert_type(trainer.serve.measurement, Measurement)
    assert_type(Trainer.step.measurement, Measurement)
    assert_type(Trainer.restore.measurement, Measurement)
    assert_type(Trainer.prepare.measurement, Measurement)
    print(step.measurment)  # wrong


def words_are_literal(report: gpuprobe.HealthReport, event: gpuprobe.Event, m: Measurement) -> None:
    finding = report[0].findings[0]
    assert_type(report.status, Literal["ok", "warning", "failing"])
    print(report.status == "ok", finding.code == "lost", event.action == "reboot")
    print(report.status == "healthy")  # wrong
    print(report[0].status == "healthy")  # wrong
    print(distributed.gather_health().status == "healthy")  # wrong
    print(finding.severity == "error")  # wrong
    print(finding.code == "thermal")  # wrong
    print(event.action == "restart")  # wrong
    print(m.energy_source[0] == "sensor")  # wrong
    print(gpuprobe.CATALOG["power"].kind == "rate")  # wrong
    print(gpuprobe.topology().link(0, 1).pcie == "NV18")  # wrong
    print(patches.apply()["modelscope"].status == "done")  # wrong


def a_timelines_words_are_literal(timeline: gpuprobe.Timeline) -> None:
    finding = timeline.summary().findings[0]
    print(finding.code == "out_of_memory", finding.cause == "leak")
    print(finding.code == "oom")  # wrong
    print(finding.cause == "fragmentation")  # wrong
    print(distributed.gather_spans(timeline).stragglers[0].cause == "network")  # wrong
    timeline.plot().savefig("timeline.png")


async def metrics_may_come_from_a_config(name: str, names: list[str], by: dict[str, float]) -> None:
    assert_type(gpuprobe.device(0).read(name), float)
    assert_type(await gpuprobe.aio.read(name), float)
    assert_type(gpuprobe.CATALOG[name].unit, str)
    print(gpuprobe.snapshot(names)[name], (await aio.snapshot(name)).value(name))
    with gpuprobe.Sampler(names, by) as sampler, gpuprobe.measure(0, by, metrics=names) as m:
        print(sampler.latest(name), sampler.history()[name], m.mean(name))
    arrays: dict[str, object] = {**sampler.history(), **gpuprobe.snapshot()}
    gpuprobe.Timeline(metrics=[*arrays], interval=by)
    sampler.history().plot().savefig("history.png")
    gpuprobe.snapshot([1])  # wrong
    print(gpuprobe.snapshoot)  # wrong
