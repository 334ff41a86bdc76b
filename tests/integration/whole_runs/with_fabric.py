"""Fabric, with the loop and the checkpoint that litgpt has."""

import lightning
import the_run as run

import shardstore as ss

loader = ss.Loader(run.mixture(), run.BATCH_SIZE)  # There is no process group yet.
fabric = lightning.Fabric(accelerator="cpu", devices=run.WORLD_SIZE, strategy="ddp")
fabric.launch()
train, validation = fabric.setup_dataloaders(loader.as_dataloader(), run.validation_loader().as_dataloader())
state = {"train": train}
if run.IS_RESUMED:
    fabric.load(run.CHECKPOINT, state)
while loader.epoch < run.EPOCHS:
    for batch in train:
        run.log("train", batch["input_ids"])
        if loader.step % run.STEPS_BETWEEN_VALIDATIONS == 0:
            next(iter(validation))  # as a sanity check does
            run.validate(validation)
        if loader.step == run.LAST_STEP:
            fabric.save(run.CHECKPOINT, state)
            raise SystemExit(0)
