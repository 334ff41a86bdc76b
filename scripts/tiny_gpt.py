"""A small GPT, and its validation bits per byte: what the demo, the training example and the benchmarks share."""

import torch
from torch import nn
from torch.nn import functional

import shardstore as ss


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(width // 32, 1)
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.attend(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.merge(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.think(x)


class TinyGPT(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocab_size, width), nn.Embedding(seq_len, width)
        self.body = nn.Sequential(
            *(Block(width) for _ in range(layers)), nn.LayerNorm(width), nn.Linear(width, vocab_size)
        )

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.body(self.tokens(ids) + self.places.weight[: ids.shape[1]])


def token_losses(model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten(), reduction="none")


def train_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, inputs: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    loss = token_losses(model, inputs, targets).sum() / (targets >= 0).sum().clamp(min=1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def train_whole_step(model: nn.Module, optimizer: torch.optim.Optimizer, step: ss.Step, world_size: int) -> float:
    """Add up the gradients of a step's batches, and return its mean loss. DDP divides them by the world size."""
    optimizer.zero_grad()
    total = torch.zeros((), device=step.batches[0]["targets"].device)
    for batch in step.batches:
        loss = token_losses(model, batch["input_ids"], batch["targets"]).sum() / max(step.scored_tokens, 1)
        (loss * world_size).backward()
        total += loss.detach()
    optimizer.step()
    if world_size > 1:
        torch.distributed.all_reduce(total)
    return total.item()


@torch.no_grad()
def bits_per_byte(model: nn.Module, store: ss.Store, seq_len: int, device: str = "cpu") -> float:
    """Over every token of the split, once, shared among the ranks."""
    meter = ss.BitsPerByte(store.token_bytes)
    for batch in ss.Loader(ss.Chunks(store, seq_len, tail="pad"), 32, shuffle=False, tail="pad", device=device):
        meter.update(token_losses(model, batch["input_ids"], batch["targets"]), batch["targets"])
    return meter.compute()
