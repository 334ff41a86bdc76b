"""Stand-ins for nanochat's tokenizer, byte table and data loaders. docs/nanochat.md shows the lines to change."""

from shardstore.nanochat.bestfit import (
    tokenizing_distributed_data_loader_bos_bestfit,
    tokenizing_distributed_data_loader_with_state_bos_bestfit,
)
from shardstore.nanochat.loaders import ChatLoader, data_loader, data_loader_with_state
from shardstore.nanochat.tokenizer import NanochatTokenizer, get_token_bytes, get_tokenizer

__all__ = [
    "ChatLoader",
    "NanochatTokenizer",
    "data_loader",
    "data_loader_with_state",
    "get_token_bytes",
    "get_tokenizer",
    "tokenizing_distributed_data_loader_bos_bestfit",
    "tokenizing_distributed_data_loader_with_state_bos_bestfit",
]
