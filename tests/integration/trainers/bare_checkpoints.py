"""`torch.distributed.checkpoint` on two ranks, for a mixture whose weights and length changed during the run."""

import itertools
import sys

import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint

import shardstore as ss

store, folder = ss.open(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo")


def loader_of(weights, seq_len):
    views = {name: ss.Chunks(store, seq_len, window=4) for name in "ab"}
    return ss.Loader(ss.Mixture(views, weights), 3, epochs=None)


def run(loader, steps):
    return [batch["targets"].tolist() for batch in itertools.islice(loader, steps)]


running = loader_of([9, 1], 1)
for number, (weights, seq_len) in enumerate([([1, 1], 1), ([1, 3], 1), ([1, 3], 4), ([2, 1], 4)]):
    run(running, 7)
    state, running, resumed = running.state_dict(), loader_of(weights, seq_len), loader_of(weights, seq_len)
    running.load_state_dict(state)
    run(running, 5)
    checkpoint.save({"loader": running}, checkpoint_id=f"{folder}/{number}")
    checkpoint.load({"loader": resumed}, checkpoint_id=f"{folder}/{number}")
    assert resumed.state_dict() == running.state_dict()
    assert run(resumed, 9) == run(running, 9)
print("same batches")
dist.destroy_process_group()
