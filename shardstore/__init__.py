"""Tokenize a corpus once into memory-mapped shards, train from it, and compare tokenizers by bits per byte.

The names below, and `shardstore.nanochat`, are the public ones. Each is imported when first used, so that the command
line starts at once and a trainer never loads the writer.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from shardstore import moved as _moved

__version__ = "0.3.0"
_moved.install()

_HOMES = {
    "ShardstoreError": "errors",
    "ShardstoreWarning": "errors",
    "BuildError": "errors",
    "InputError": "errors",
    "MissingExtraError": "errors",
    "OptionError": "errors",
    "OutOfRangeError": "errors",
    "StateError": "errors",
    "StoreError": "errors",
    "TokenizerError": "errors",
    "Summary": "write.summary",
    "build": "pipeline.api",
    "Writer": "pipeline.writer",
    "read_documents": "pipeline.documents",
    "open": "read.open",
    "Store": "read.store",
    "verify": "read.verify",
    "convert": "conversion.convert",
    "copy": "conversion.copy",
    "View": "views.base",
    "Transform": "views.transform",
    "Chunks": "views.chunks",
    "Packed": "views.packed",
    "Padded": "views.packed",
    "MaskedLM": "views.masked",
    "Preferences": "views.preferences",
    "Infill": "views.infill",
    "Mixture": "views.mixture",
    "load_mixture": "views.mixture_file",
    "sample": "views.sample",
    "sft_dataset": "adapters.trl",
    "varlen": "views.varlen",
    "Loader": "loader.loader",
    "Step": "loader.steps",
    "serve": "server.server",
    "Server": "server.server",
    "load_tokenizer": "tokenizer.load",
    "Tokenizer": "tokenizer.base",
    "CompositeTokenizer": "tokenizer.kinds.composite",
    "to_tiktoken": "tokenizer.to_tiktoken",
    "train_tokenizer": "measure.train",
    "compare": "measure.compare",
    "BitsPerByte": "measure.meter",
    "evaluate_bpb": "measure.evaluate",
}
__all__ = list(_HOMES)

if _TYPE_CHECKING:
    from shardstore.adapters.trl import sft_dataset as sft_dataset
    from shardstore.conversion.convert import convert as convert
    from shardstore.conversion.copy import copy as copy
    from shardstore.errors import BuildError as BuildError
    from shardstore.errors import InputError as InputError
    from shardstore.errors import MissingExtraError as MissingExtraError
    from shardstore.errors import OptionError as OptionError
    from shardstore.errors import OutOfRangeError as OutOfRangeError
    from shardstore.errors import ShardstoreError as ShardstoreError
    from shardstore.errors import ShardstoreWarning as ShardstoreWarning
    from shardstore.errors import StateError as StateError
    from shardstore.errors import StoreError as StoreError
    from shardstore.errors import TokenizerError as TokenizerError
    from shardstore.loader import Loader as Loader
    from shardstore.loader.steps import Step as Step
    from shardstore.measure.compare import compare as compare
    from shardstore.measure.evaluate import evaluate_bpb as evaluate_bpb
    from shardstore.measure.meter import BitsPerByte as BitsPerByte
    from shardstore.measure.train import train_tokenizer as train_tokenizer
    from shardstore.pipeline.api import build as build
    from shardstore.pipeline.documents import read_documents as read_documents
    from shardstore.pipeline.writer import Writer as Writer
    from shardstore.read.open import open as open
    from shardstore.read.store import Store as Store
    from shardstore.read.verify import verify as verify
    from shardstore.server.server import Server as Server
    from shardstore.server.server import serve as serve
    from shardstore.tokenizer.base import Tokenizer as Tokenizer
    from shardstore.tokenizer.kinds.composite import CompositeTokenizer as CompositeTokenizer
    from shardstore.tokenizer.load import load_tokenizer as load_tokenizer
    from shardstore.tokenizer.to_tiktoken import to_tiktoken as to_tiktoken
    from shardstore.views.base import View as View
    from shardstore.views.chunks import Chunks as Chunks
    from shardstore.views.infill import Infill as Infill
    from shardstore.views.masked import MaskedLM as MaskedLM
    from shardstore.views.mixture import Mixture as Mixture
    from shardstore.views.mixture_file import load_mixture as load_mixture
    from shardstore.views.packed import Packed as Packed
    from shardstore.views.packed import Padded as Padded
    from shardstore.views.preferences import Preferences as Preferences
    from shardstore.views.sample import sample as sample
    from shardstore.views.transform import Transform as Transform
    from shardstore.views.varlen import varlen as varlen
    from shardstore.write.summary import Summary as Summary
else:

    def __getattr__(name: str) -> object:
        if name == "nanochat":
            return _import_module("shardstore.nanochat")
        if name not in _HOMES:
            raise AttributeError(f"module 'shardstore' has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(f"shardstore.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "nanochat", "__version__"]
