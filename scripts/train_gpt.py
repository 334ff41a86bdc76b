"""Train a small GPT from a store, with DDP, checkpoints and exact resume.

    python scripts/train_gpt.py corpus --out run
    torchrun --nproc-per-node 8 scripts/train_gpt.py corpus --out run

Stop it at any time. The same command goes on from the last checkpoint, also with another number of processes.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from tiny_gpt import TinyGPT, bits_per_byte, train_step
from torch.nn.parallel import DistributedDataParallel

import shardstore as ss


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    default = "(default: %(default)s)"
    parser.add_argument("store", help="with a train and a val split")
    parser.add_argument("--out", type=Path, required=True, help="folder for the checkpoint")
    parser.add_argument("--steps", type=int, default=1000, help=default)
    parser.add_argument("--batch-size", type=int, default=32, help=f"of all processes together {default}")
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


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    device = join_processes()
    world_size = dist.get_world_size() if dist.is_initialized() else 1
    if arguments.batch_size % world_size:
        parser.error(f"--batch-size must be a multiple of the {world_size} processes")

    store, val = ss.open(arguments.store), ss.open(arguments.store, "val")
    view = ss.Chunks(store, arguments.seq_len)
    loader = ss.Loader(view, arguments.batch_size // world_size, epochs=None, device=device)
    torch.manual_seed(0)
    model = TinyGPT(store.vocab_size, arguments.seq_len, arguments.width, arguments.layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    parts, checkpoint = {"model": model, "optimizer": optimizer, "loader": loader}, arguments.out / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
    trained = DistributedDataParallel(model) if dist.is_initialized() else model

    batches = iter(loader)
    while loader.step < arguments.steps:
        batch = next(batches)
        loss = train_step(trained, optimizer, batch["input_ids"], batch["targets"])
        if dist.is_initialized():
            dist.all_reduce(loss)
        if loader.rank == 0:
            print(f"step {loader.step} loss {loss.item() / world_size:.6f}", flush=True)
        if loader.rank == 0 and (loader.step % arguments.save_every == 0 or loader.step == arguments.steps):
            arguments.out.mkdir(parents=True, exist_ok=True)
            torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint.with_suffix(".tmp"))
            checkpoint.with_suffix(".tmp").replace(checkpoint)

    result = bits_per_byte(model, val, arguments.seq_len, device)
    if loader.rank == 0:
        print(f"validation bits per byte {result:.6f}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
