"""Timelines beside the real torch.profiler, transformers' Trainer and Lightning, on the CPU."""

import gzip
import json
import pickle
import sys
import time

import pytest
from support import python, run
from timelines import report

import gpuprobe

pytestmark = [pytest.mark.slow, pytest.mark.gpu_sim("single")]


@pytest.mark.parametrize("suffix", [".json", ".json.gz"])
def test_a_merged_trace_is_on_the_profilers_clock(tmp_path, suffix):
    from torch.profiler import profile, record_function

    with gpuprobe.Timeline() as timeline, profile() as profiler:
        for _ in range(9):
            with gpuprobe.span("ours"), record_function("theirs"):
                time.sleep(0.01)
    path = tmp_path / f"trace{suffix}"
    profiler.export_chrome_trace(str(path))
    timeline.save_trace(path, merge=path)
    with (gzip.open if suffix.endswith("gz") else open)(path) as file:
        events = json.load(file)["traceEvents"]
    ours, theirs = (
        sorted(each["ts"] for each in events if each["name"] == name) for name in ("ours", "theirs")
    )
    assert len(ours) == 9
    assert sorted(abs(a - b) for a, b in zip(ours, theirs, strict=True))[4] < 2000


def test_names_that_torch_writes_unescaped(tmp_path):
    from torch.profiler import profile, record_function

    names = ['say "hi"', "C:\\users\\x", "two\nlines\x01", '{"a": 1, "pid": 2}']
    with gpuprobe.Timeline() as timeline, profile(with_stack=True) as profiler:
        for name in names:
            with gpuprobe.span("ours"), record_function(name):
                pass
    profiler.export_chrome_trace(str(path := tmp_path / "trace.json"))
    timeline.save_trace(path, merge=path)
    events = json.loads(path.read_text())["traceEvents"]
    assert sum(each.get("cat") == "user_annotation" for each in events) == len(names)
    assert sum(each["name"] == "ours" for each in events) == len(names)


def test_a_wrong_merge_costs_no_file(tmp_path):
    with gpuprobe.Timeline() as timeline:
        (tmp_path / "a.json").write_text("[1")
    with pytest.raises(gpuprobe.GpuProbeError, match="export_chrome_trace"):
        timeline.save_trace(tmp_path / "a.json", merge=tmp_path / "a.json")
    assert (tmp_path / "a.json").read_text() == "[1"


def test_to_pandas():
    with gpuprobe.Timeline(metrics="temperature") as timeline, gpuprobe.span("007"):
        time.sleep(0.05)
    [row] = timeline.summary().to_pandas().to_dict("records")
    assert (row["span"], row["count"], row["nvml_index"]) == ("007", 1, 0)
    assert row["peak_memory"] == gpuprobe.device(0).memory().used
    assert row["mean_temperature"] == pytest.approx(gpuprobe.device(0).temperature())


def test_the_callbacks_import_no_trainer_until_one_is_used():
    code = """
        import sys, gpuprobe
        gpuprobe.callbacks
        print({"torch", "transformers", "lightning"} & set(sys.modules))
        sys.modules["transformers"] = None
        try:
            gpuprobe.callbacks.TransformersCallback
        except gpuprobe.MissingPackageError as error:
            print(error)
    """
    assert python(code).splitlines() == [
        "set()",
        "TransformersCallback needs transformers: pip install transformers",
    ]


def test_transformers(tmp_path):
    import torch
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x):
            time.sleep(0.3)
            return {"loss": super().forward(x).sum()}

    class Earlier(TrainerCallback):
        def on_log(self, *arguments, logs, **more):
            counts.append(logs["gpuprobe/step/count"])

    counts, callback = [], gpuprobe.callbacks.TransformersCallback(tmp_path / "timeline")
    options = {"max_steps": 4, "logging_steps": 2, "save_strategy": "no", "use_cpu": True}
    arguments = TrainingArguments(tmp_path, report_to="tensorboard", **options)
    data = [{"x": torch.ones(2)}] * 8
    trainer = Trainer(Model(2, 1), arguments, train_dataset=data, callbacks=[Earlier, callback])
    trainer.train()

    assert counts == [2, 4, 4]
    assert trainer.state.log_history[0]["gpuprobe/step/count"] == 2
    [path] = tmp_path.rglob("events.out.*")
    logged = EventAccumulator(str(path)).Reload()
    assert logged.Scalars("train/gpuprobe/train/gpu0/energy")[-1].value > 0
    assert "train/gpuprobe/step/gpu0/peak_memory" in logged.Tags()["scalars"]
    assert report(tmp_path / "timeline")["processes"][0]["spans"]["step"]["count"] == 4
    assert pickle.loads(pickle.dumps(callback)).timeline is None


def test_a_training_that_broke_off_ends_when_the_next_begins(tmp_path):
    first, second = (gpuprobe.callbacks.TransformersCallback(tmp_path / name) for name in "ab")
    for callback in (first, second):
        callback.on_train_begin()
        callback.on_step_begin()
    second.on_train_end()
    [process] = report(tmp_path / "a")["processes"]
    assert ("broke off" in process["ending"], process["spans"]["step"]["count"]) == (True, 1)


LIGHTNING = """
import csv, importlib, sys, torch, gpuprobe
L = importlib.import_module(sys.argv[1])

class Model(L.LightningModule):
    def __init__(self, fails):
        super().__init__()
        self.layer, self.fails = torch.nn.Linear(2, 1), fails
    def training_step(self, batch, number):
        assert not self.fails
        return self.layer(batch).sum()
    def validation_step(self, batch, number):
        pass
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

def fit(folder, fails):
    logger, data = L.loggers.CSVLogger("."), torch.utils.data.DataLoader([torch.ones(2)] * 5)
    callbacks = [L.Callback(), gpuprobe.callbacks.LightningCallback(folder)]
    trainer = L.Trainer(max_epochs=1, log_every_n_steps=2, logger=logger, callbacks=callbacks)
    trainer.fit(Model(fails), data, data)
    return [*csv.DictReader(open(logger.experiment.metrics_file_path))]

rows = fit("sound", False)
print([row["gpuprobe/step/count"] for row in rows], rows[-1]["gpuprobe/validation/count"])
fit("failed", True)
"""


@pytest.mark.parametrize("name", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning(tmp_path, name):
    done = run(sys.executable, "-c", LIGHTNING, name, cwd=tmp_path, status=1)
    assert "['2.0', '4.0', '5.0'] 1.0" in done.stdout, done.stderr
    [process] = report(tmp_path / "failed")["processes"]
    assert process["ending"].startswith("it raised AssertionError in training_step")
    assert [each["name"] for each in process["open_spans"]] == ["train", "step", "forward"]
