"""A plain loop with `torch.distributed.checkpoint`, which takes its rank from a mesh."""

import the_run as run
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed.device_mesh import init_device_mesh

import shardstore as ss

mesh = init_device_mesh("cpu", (run.WORLD_SIZE, 1), mesh_dim_names=("dp", "tp"))
loader = ss.Loader(run.mixture(), run.BATCH_SIZE, epochs=run.EPOCHS, group=mesh)
validation = run.validation_loader(group=mesh.get_group("dp"))
state = {"loader": loader.checkpointable()}
if run.IS_RESUMED:
    checkpoint.load(state, checkpoint_id=run.CHECKPOINT)
for batch in loader:
    run.log("train", batch["input_ids"])
    if loader.step % run.STEPS_BETWEEN_VALIDATIONS == 0:
        run.validate(validation)
    if loader.step == run.LAST_STEP:
        checkpoint.save(state, checkpoint_id=run.CHECKPOINT)
        break

# Tensor-parallel ranks get the same rows.
mesh = init_device_mesh("cpu", (1, 1, run.WORLD_SIZE), mesh_dim_names=("dp_replicate", "dp_shard", "tp"))
loader = ss.Loader(run.mixture(), run.BATCH_SIZE, group=mesh)
assert (loader.rank, loader.world_size) == (0, 1)
dist.destroy_process_group()
