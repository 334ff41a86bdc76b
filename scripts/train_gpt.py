"""Train a small GPT from a store, with DDP, checkpoints and exact resume.

    python scripts/train_gpt.py corpus --out run
    torchrun --nproc-per-node 8 scripts/train_gpt.py corpus --out run

Stop it at any time. The same command goes on from the last checkpoint, also with another number of processes.
"""

import argparse
import os
from itertools import takewhile
from pathlib import Path

import torch
import torch.distributed as dist
from tiny_gpt import TinyGPT, train_whole_step
from torch.nn.parallel import DistributedDataParallel

import shardstore as ss


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    default = "(default: %(default)s)"
    parser.add_argument("store", help="with a train and a val split")
    parser.add_argument("--out", type=Path, required=True, help="folder for the checkpoint")
    parser.add_argument("--steps", type=int, default=1000, help=default)
    parser.add_argument("--batch-size", type=int, default=32, help=f"rows in a step, of all processes {default}")
    parser.add_argument("--micro-batch", type=int, default=2, help=f"rows that a process takes at once {default}")
    parser.add_argument("--seq-len", type=int, default=128, help=default)
    parser.add_argument("--width", type=int, default=128, help=default)
    parser.add_argument("--layers", type=int, default=4, help=default)
    parser.add_argument("--save-every", type=int, default=100, help=default)
    return parser


def join_processes() -> str:
    """Return this process's device."""
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    if device != "cpu":
        torch.cuda.set_device(device)
    if "RANK" in os.environ:
        dist.init_process_group("gloo" if device == "cpu" else "nccl")
    return device


def main(arguments: argparse.Namespace) -> None:
    device = join_processes()
    store = ss.open(arguments.store)
    loader = ss.Loader(ss.Chunks(store, arguments.seq_len), arguments.micro_batch, epochs=None, device=device)
    torch.manual_seed(0)
    model = TinyGPT(store.vocab_size, arguments.seq_len, arguments.width, arguments.layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    parts, checkpoint = {"model": model, "optimizer": optimizer, "loader": loader}, arguments.out / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
    trained = DistributedDataParallel(model) if dist.is_initialized() else model

    for step in takewhile(lambda step: step.number < arguments.steps, loader.steps(arguments.batch_size)):
        loss = train_whole_step(trained, optimizer, step, loader.world_size)
        done = step.number + 1
        if loader.rank == 0:
            print(f"step {done} loss {loss:.6f}", flush=True)
        if loader.rank == 0 and (done % arguments.save_every == 0 or done == arguments.steps):
            arguments.out.mkdir(parents=True, exist_ok=True)
            torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint.with_suffix(".tmp"))
            checkpoint.with_suffix(".tmp").replace(checkpoint)

    result = ss.evaluate_bpb(model, ss.open(arguments.store, "val"), arguments.seq_len, across_ranks=True)
    if loader.rank == 0:
        print(f"validation bits per byte {result['bits_per_byte']:.6f}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main(make_parser().parse_args())
