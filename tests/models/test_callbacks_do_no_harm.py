"""With real trainers, a callback changes nothing, and its file says how the training ended."""

import sys

import pytest
from support import ROOT, run
from timelines import report

import gpuprobe

pytestmark = [pytest.mark.slow, pytest.mark.gpu_sim("single")]


def make_trainer(folder, callbacks, steps=8, in_step=lambda: None, **options):
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            in_step()
            y = super().forward(torch.nn.functional.dropout(x, 0.1, self.training))
            return {"loss": (y - labels).square().mean(), "logits": y}

    data = [{"x": torch.tensor([i / 8, 1.0]), "labels": torch.tensor([i / 4])} for i in range(16)]
    options = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, **options}
    return Trainer(
        model_init=lambda: Model(2, 1),
        args=TrainingArguments(folder, max_steps=steps, logging_steps=2, use_cpu=True, **options),
        train_dataset=data,
        eval_dataset=data,
        callbacks=callbacks,
        compute_metrics=lambda p: {"error": float(abs(p.predictions - p.label_ids).mean())},
    )


def test_transformers_trains_and_searches_the_same(tmp_path):
    import optuna

    def outcome(*callbacks):
        each_2 = {"eval_strategy": "steps", "save_strategy": "steps", "save_steps": 2}
        trainer = make_trainer(
            tmp_path, [*callbacks], **each_2, load_best_model_at_end=True, learning_rate=0.5
        )
        keys = [*trainer.train().metrics, *trainer.evaluate()]
        weights, best = trainer.model.weight.tolist(), trainer.state.best_model_checkpoint
        found = make_trainer(tmp_path, [*callbacks], eval_strategy="steps").hyperparameter_search(
            lambda trial: {
                "learning_rate": trial.suggest_float("learning_rate", 1e-3, 1, log=True)
            },
            n_trials=4,
            backend="optuna",
            sampler=optuna.samplers.RandomSampler(0),
        )
        return keys, weights, best, found.objective, found.hyperparameters

    assert outcome(gpuprobe.callbacks.TransformersCallback(tmp_path / "runs")) == outcome()
    assert report(tmp_path / "runs")["runs"] == 5


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_trainer_inside_another(tmp_path, is_shared):
    from transformers import TrainerCallback

    outer = gpuprobe.callbacks.TransformersCallback(tmp_path / "runs")
    inner = outer if is_shared else gpuprobe.callbacks.TransformersCallback(tmp_path / "runs")

    class Probe(TrainerCallback):
        def on_step_end(self, args, state, *rest, **more):
            if state.global_step == 4:
                make_trainer(tmp_path, [inner], steps=3).train()

    make_trainer(tmp_path, [outer, Probe], steps=20).train()
    processes = report(tmp_path / "runs")["processes"]
    found = {(each["spans"]["step"]["count"], each["ending"]) for each in processes}
    assert found == {(20, "it finished"), (3, "it finished")}


@pytest.mark.parametrize("order", [1, -1])
def test_a_last_save_that_fails_under_transformers(tmp_path, order):
    from transformers import TrainerCallback

    class Save(TrainerCallback):
        def on_train_end(self, *rest, **more):
            raise OSError("no space")

    callbacks = [gpuprobe.callbacks.TransformersCallback(tmp_path / "runs"), Save()]
    with pytest.raises(OSError, match="no space"):
        make_trainer(tmp_path, callbacks[::order]).train()
    [process] = report(tmp_path / "runs")["processes"]
    assert process["ending"].startswith("it raised OSError: no space")


def test_an_exit_under_transformers(tmp_path):
    code = f"""if 1:
        import sys, gpuprobe
        sys.path[:0] = {[str(ROOT / "tests"), str(ROOT / "tests/models")]}
        from test_callbacks_do_no_harm import make_trainer
        callback = gpuprobe.callbacks.TransformersCallback("runs")
        make_trainer(".", [callback], in_step=lambda: sys.exit(1)).train()
    """
    run(sys.executable, "-c", code, cwd=tmp_path, status=1)
    [process] = report(tmp_path / "runs")["processes"]
    assert process["ending"] == "the program exited with status 1"


LIGHTNING = """
import csv, os, sys, torch, gpuprobe
from gpuprobe.callbacks import LightningCallback  # Before the trainer's package.
import pytorch_lightning as L

class Model(L.LightningModule):
    def __init__(self, in_step):
        super().__init__()
        self.a, self.b, self.in_step = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1), in_step
        self.automatic_optimization = False
    def loss(self, batch):
        return self.b(torch.nn.functional.dropout(self.a(batch), 0.1, self.training)).square().sum()
    def training_step(self, batch, number):
        self.in_step()
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(loss := self.loss(batch))
            optimizer.step()
        self.log("loss", loss)
    def validation_step(self, batch, number):
        self.log("error", self.loss(batch))
    def configure_optimizers(self):
        return [torch.optim.SGD(each.parameters(), 0.1) for each in (self.a, self.b)]

def fit(*callbacks, in_step=lambda: None):
    L.seed_everything(0)
    logger, best = L.loggers.CSVLogger("."), L.callbacks.ModelCheckpoint(monitor="error")
    data = torch.utils.data.DataLoader(torch.randn(6, 2), shuffle=True)
    callbacks = [best, *callbacks]
    trainer = L.Trainer(max_epochs=3, log_every_n_steps=2, logger=logger, callbacks=callbacks)
    trainer.fit(model := Model(in_step), data, data)
    rows = [*csv.DictReader(open(logger.experiment.metrics_file_path))]
    keys = "loss", "gpuprobe/step/count"
    steps = [{row["step"] for row in rows if row.get(key)} for key in keys]
    name = os.path.basename(best.best_model_path)
    return steps, model.b.weight.tolist(), name, [*trainer.callback_metrics]

(loss_steps, our_steps), *ours = fit(LightningCallback())
assert our_steps == loss_steps and ours == [*fit()[1:]], (our_steps, loss_steps)
try:
    fit(LightningCallback("exited"), in_step=lambda: sys.exit(1))
except SystemExit:
    fit(LightningCallback("preempted"), in_step=lambda: os.kill(os.getpid(), 15))
"""


def test_lightning_trains_the_same_and_tells_how_it_ended(tmp_path):
    run(sys.executable, "-c", LIGHTNING, cwd=tmp_path)
    exited, preempted = (report(tmp_path / n)["processes"][0] for n in ("exited", "preempted"))
    assert exited["ending"].startswith("it exited with status 1")
    assert preempted["ending"] == "it was stopped by SIGTERM"


LIGHTNING_ENDINGS = """
import contextlib, torch, lightning.pytorch as L
from gpuprobe.callbacks import LightningCallback

class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch, number):
        self.log("level", 1.0)
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

class Unsaved(Model):
    def on_train_end(self):
        raise OSError("no space")

class Refusing(Model):
    def on_train_batch_start(self, batch, number):
        return -1 if number == 2 else None
    def on_train_epoch_end(self):
        assert not self.trainer.callbacks[0].timeline.summary()["step"].open

def fit(folder, model, *callbacks, **options):
    options = {"max_epochs": 3, "logger": False, "enable_checkpointing": False, **options}
    trainer = L.Trainer(callbacks=[LightningCallback(folder), *callbacks], **options)
    with contextlib.suppress(OSError):
        trainer.fit(model, torch.utils.data.DataLoader(torch.ones(4, 2)))

fit("unsaved", Unsaved())
fit("refusing", Refusing())
fit("late", Model(), max_time={"microseconds": 1})
fit("endless", Model(), max_time={"microseconds": 1}, max_epochs=-1)
fit("converged", Model(), L.callbacks.EarlyStopping("level", stopping_threshold=2))
"""


def test_a_fit_that_is_cut_short_or_fails_at_its_end(tmp_path):
    run(sys.executable, "-c", LIGHTNING_ENDINGS, cwd=tmp_path)
    names = "unsaved", "refusing", "late", "endless", "converged"
    endings = [report(tmp_path / name)["processes"][0]["ending"] for name in names]
    assert [each.partition(" in ")[0] for each in endings] == [
        "it raised OSError: no space",
        "it finished",
        "it stopped at step 1 of 12",
        "it stopped at step 1",
        "it finished",
    ]
