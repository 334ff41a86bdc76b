"""Keep old pickles loading. A pickle names each class by its module, and some modules have moved."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

NEW_HOMES = {
    "shardstore.tokenizer.byte": "shardstore.tokenizer.kinds.byte",
    "shardstore.tokenizer.composite": "shardstore.tokenizer.kinds.composite",
    "shardstore.tokenizer.engine": "shardstore.tokenizer.engines.engine",
    "shardstore.tokenizer.huggingface": "shardstore.tokenizer.kinds.huggingface",
    "shardstore.tokenizer.sentencepiece": "shardstore.tokenizer.kinds.sentencepiece",
    "shardstore.tokenizer.tiktoken": "shardstore.tokenizer.kinds.tiktoken",
    "shardstore.views.trl": "shardstore.adapters.trl",
}


class MovedModules:
    """An import hook. Python asks it only about modules that it found nowhere else."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in NEW_HOMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(NEW_HOMES[module.__name__])


def install() -> None:
    sys.meta_path.append(MovedModules())
