"""accelerate. The variant "skip" resumes as its own examples do, with `skip_first_batches` after `load_state`."""

import the_run as run
from accelerate import Accelerator

import shardstore as ss

accelerator = Accelerator(cpu=True)
loader = ss.Loader(run.mixture(), run.BATCH_SIZE)
train, validation = accelerator.prepare(loader.as_dataloader(), run.validation_loader().as_dataloader())
batches, first_epoch = train, 0
if run.IS_RESUMED:
    accelerator.load_state(run.CHECKPOINT)
    first_epoch = loader.epoch
    if run.VARIANT == "skip":
        first_epoch, steps_in_epoch = divmod(loader.step, 4)
        batches = accelerator.skip_first_batches(train, steps_in_epoch)
for _ in range(first_epoch, run.EPOCHS):
    for batch in batches:
        run.log("train", batch["input_ids"])
        if loader.step % run.STEPS_BETWEEN_VALIDATIONS == 0:
            run.validate(validation)
        if loader.step == run.LAST_STEP:
            accelerator.save_state(run.CHECKPOINT)
            accelerator.end_training()
            raise SystemExit(0)
    batches = train
