"""`Trainer` on two ranks, with persistent workers and no callback. It logs an unbroken run, and a resumed one."""

import json
import os
import sys
from pathlib import Path

import torch

import shardstore as ss

store, folder = sys.argv[1], Path(sys.argv[2])
view = ss.Mixture({"a": ss.Chunks(ss.open(store), 1)}, [1], rows=16)


class Model(torch.nn.Module):
    def __init__(self, log):
        super().__init__()
        self.embedding, self.log = torch.nn.Embedding(259, 1), log

    def forward(self, input_ids):
        with self.log.open("a") as log:
            print(json.dumps(input_ids[:, 0].tolist()), file=log)
        return {"loss": self.embedding(input_ids).sum()}


def train(name, resume=None):
    from transformers import Trainer, TrainingArguments

    workers = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    steps = {"num_train_epochs": 3, "per_device_train_batch_size": 4, "save_steps": 3}
    arguments = TrainingArguments(
        str(folder / name), use_cpu=True, ddp_backend="gloo", report_to=[], **workers, **steps
    )
    Trainer(Model(folder / f"{name}{os.environ['RANK']}"), arguments, train_dataset=view).train(resume)
    torch.distributed.barrier()


train("unbroken")
train("resumed", str(folder / "unbroken/checkpoint-3"))
torch.distributed.destroy_process_group()
