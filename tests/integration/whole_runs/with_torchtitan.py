"""torchtitan's own classes around the adapter. Its Trainer needs a GPU, so the loop here does what that does."""

import dataclasses

import the_run as run
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torch.distributed.pipelining

for name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):  # It imports these from a nightly torch.
    vars(torch.distributed.pipelining).setdefault(name, object)

from shardstore.adapters.torchtitan import StoreDataLoader  # noqa: E402


def build(config):
    sizes = {"max_context_length": 1, "num_tokens_per_microbatch": run.BATCH_SIZE}
    return config.build(dp_world_size=run.WORLD_SIZE, dp_rank=run.RANK, tokenizer=None, **sizes)


dist.init_process_group("gloo")
train = build(StoreDataLoader.Config(path=str(run.FOLDER.parent / "mix.toml")))
validation = dataclasses.replace(StoreDataLoader.Config(path=str(run.FOLDER.parent / "val")), repeat=False)
if run.IS_RESUMED:
    checkpoint.load({"dataloader": train}, checkpoint_id=run.CHECKPOINT)
for batch in train:
    assert batch.labels.tolist() == (batch.input + 1).tolist()
    assert batch.loss_token_counts == run.BATCH_SIZE
    run.log("train", batch.input)
    if train.loader.step % run.STEPS_BETWEEN_VALIDATIONS == 0:
        run.validate({"input_ids": batch.input} for batch in build(validation))
    if train.loader.step == run.LAST_STEP:
        checkpoint.save({"dataloader": train}, checkpoint_id=run.CHECKPOINT)
        break
    if train.loader.state_dict()["rows"] == 64:
        break
dist.destroy_process_group()
