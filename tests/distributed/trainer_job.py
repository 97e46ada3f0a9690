"""One rank of several trainings with nothing but the callback: LIBRARY FOLDER CASE..."""

import ctypes
import sys
import time
from itertools import count

import torch
import torch.distributed as dist

from gpuprobe import callbacks

library, folder, *cases = sys.argv[1:]
STEPS = 16


def pause(case, where, seconds, calls=count()):  # noqa: B008
    is_chosen = dist.get_rank() == 1 and case == where
    time.sleep(seconds + 0.1 * (is_chosen or (case, where) == ("input", "data")))
    if (
        where == "forward"
        and dist.get_rank() == 1
        and case in ("python", "gil")
        and next(calls) > 5
    ):
        (ctypes.PyDLL(None) if case == "gil" else time).sleep(600)


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        pause(case, "data", 0)
        return {"x": torch.ones(2)}


class Model(torch.nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_buffer("mean", torch.zeros(1))  # DDP sends it before each forward pass.

    def forward(self, x):
        pause(case, "forward", 0.02)
        if case == "logged":  # As for a loss that is logged from all ranks.
            time.sleep(0.1 * dist.get_rank())
            dist.all_reduce(torch.zeros(1))
        y = super().forward(x)
        y.register_hook(lambda _: pause(case, "backward", 0.02))
        return {"loss": y.sum()}


def with_transformers(options):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        f"{folder}/out",
        max_steps=STEPS // 2,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        save_steps=4,
        use_cpu=True,
        disable_tqdm=True,
        ddp_backend="gloo",
        report_to=[],
    )
    callback = callbacks.TransformersCallback(f"{folder}/{case}", **options)
    Trainer(Model(2, 1), arguments, train_dataset=Data(), callbacks=[callback]).train()


def with_lightning(options):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model(2, 1)

        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=2,
        max_steps=STEPS,
        default_root_dir=folder,
        logger=False,
        enable_progress_bar=False,
        callbacks=[callbacks.LightningCallback(f"{folder}/{case}", **options)],
    ).fit(Module(), torch.utils.data.DataLoader(Data()))


for case in cases:
    is_stuck = case in ("python", "gil")
    train = with_lightning if library == "lightning" else with_transformers
    train({"stall_after": 3, "on_stall": "abort"} if is_stuck else {})
