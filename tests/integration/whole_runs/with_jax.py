"""JAX, with NumPy batches that are joined into one array over all processes."""

import json
import os

import jax
import the_run as run

import shardstore as ss

address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(
    address, run.WORLD_SIZE, run.RANK, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
place = {"rank": jax.process_index(), "world_size": jax.process_count(), "numpy": True}
loader = ss.Loader(run.mixture(), run.BATCH_SIZE, epochs=run.EPOCHS, **place)
validation = run.validation_loader(**place)
by_rows = jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("data",)), jax.P("data"))
if run.IS_RESUMED:
    loader.load_state_dict(json.loads(run.CHECKPOINT.read_text()))
for batch in loader:
    ids = jax.make_array_from_process_local_data(by_rows, batch["input_ids"])
    assert len(ids) == run.BATCH_SIZE * run.WORLD_SIZE
    run.log("train", ids.addressable_data(0))
    if loader.step % run.STEPS_BETWEEN_VALIDATIONS == 0:
        run.validate(validation)
    if loader.step == run.LAST_STEP:
        if run.RANK == 0:
            run.CHECKPOINT.write_text(json.dumps(loader.state_dict()))
        break
jax.distributed.shutdown()
