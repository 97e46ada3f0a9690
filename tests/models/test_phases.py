"""The phases that the callbacks time by themselves."""

import time

import pytest
from test_callbacks_do_no_harm import make_trainer

import gpuprobe

pytestmark = [pytest.mark.slow, pytest.mark.gpu_sim("single")]

PHASES = "data", "forward", "backward", "optimizer", "checkpoint"


def counts(callback, *names):
    return [callback.timeline.summary()[name].count for name in names]


def replaced_methods(*owners):
    return [
        name for each in owners for name in vars(each) if callable(getattr(type(each), name, None))
    ]


def test_transformers_with_accumulation(tmp_path):
    callback = gpuprobe.callbacks.TransformersCallback()
    options = {"eval_strategy": "steps", "save_strategy": "steps", "save_steps": 2}
    trainer = make_trainer(
        tmp_path, [callback], 4, lambda: time.sleep(0.02), gradient_accumulation_steps=2, **options
    )
    trainer.train()
    assert counts(callback, "step", *PHASES, "evaluation") == [4, 8, 8, 8, 4, 2, 2]
    assert callback.timeline.summary()["forward"].mean_seconds > 0.02
    assert replaced_methods(trainer, trainer.accelerator, trainer.callback_handler) == []


def test_transformers_after_an_error(tmp_path):
    callback = gpuprobe.callbacks.TransformersCallback()
    trainer = make_trainer(tmp_path, [callback], in_step=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    callback.timeline.stop()
    assert replaced_methods(trainer, trainer.accelerator) == []


def fit(tmp_path, callbacks, *, is_manual=False, wrap=lambda module: module, **options):
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.automatic_optimization = torch.nn.Linear(2, 1), not is_manual

        def training_step(self, batch):
            loss = self.layer(batch).sum()
            if not is_manual:
                return loss
            self.manual_backward(loss)
            return self.optimizers().step()

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    options = {"max_epochs": 1, "num_sanity_val_steps": 0, "logger": False, **options}
    trainer = lightning.Trainer(default_root_dir=tmp_path, callbacks=callbacks, **options)
    data = torch.utils.data.DataLoader(torch.ones(6, 2))
    trainer.fit(wrap(Module()), data, data)
    return trainer


@pytest.mark.parametrize(("is_manual", "accumulated"), [(False, 3), (True, 1)])
def test_lightning(tmp_path, is_manual, accumulated):
    first, second = (gpuprobe.callbacks.LightningCallback() for _ in "ab")
    trainer = fit(
        tmp_path, [first, second], is_manual=is_manual, accumulate_grad_batches=accumulated
    )
    assert counts(first, "step", *PHASES, "validation") == [6, 6, 6, 6, 6 // accumulated, 1, 1]
    assert replaced_methods(trainer, trainer.strategy, trainer.fit_loop.epoch_loop) == []


@pytest.mark.parametrize("how", ["transformers", "automatic", "manual"])
def test_they_add_no_graph_break(tmp_path, how):
    import torch
    from torch._dynamo.utils import counters

    def graphs(*callbacks):
        torch.compiler.reset()
        counters.clear()
        if how == "transformers":
            options = {"torch_compile": True, "torch_compile_backend": "eager"}
            make_trainer(tmp_path, [*callbacks], 3, **options).train()
        else:
            compile_it = lambda module: torch.compile(module, backend="eager")  # noqa: E731
            fit(
                tmp_path,
                [*callbacks],
                is_manual=how == "manual",
                wrap=compile_it,
                limit_val_batches=0,
            )
        return counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())

    kind = "TransformersCallback" if how == "transformers" else "LightningCallback"
    without = graphs()
    assert graphs(getattr(gpuprobe.callbacks, kind)()) == without
    assert without[0] > 0
