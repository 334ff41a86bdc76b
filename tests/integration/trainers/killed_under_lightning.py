"""Two ranks under Lightning's own launcher. Arguments: the store, a folder, and the step at which to be killed."""

import json
import os
import signal
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import shardstore as ss

store, folder, last_step = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(259, 1)

    def training_step(self, batch):
        if self.global_step == last_step:
            self.trainer.strategy.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        with (folder / f"rank{self.global_rank}").open("a") as log:
            print(json.dumps(batch["input_ids"][:, 0].tolist()), file=log)
        return self.embedding(batch["input_ids"]).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


loader = ss.Loader(ss.Chunks(ss.open(store), 1), 4)  # There is no process group yet.
saving = ModelCheckpoint(folder, "saved", every_n_train_steps=1, enable_version_counter=False)
quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, callbacks=[saving], **quiet)
trainer.fit(Model(), loader, ckpt_path=next(folder.glob("*.ckpt"), None))
