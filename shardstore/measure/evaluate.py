"""Measure a model's bits per byte over a split, the way lm-evaluation-harness scores a rolling log-likelihood.

1. Take each document without its framing, and put one BOS or EOS before it.
2. Cut it into windows of at most `seq_len` inputs. The first window scores all its targets. Each later one scores up
   to `stride` new targets, with as much context before them as fits.
3. Add up the loss of the scored targets, and divide by the size of the text.

With seq_len=4 and stride=2, the document "abcdefg" makes three windows. Here ^ is the BOS, and a dot isn't scored:

    inputs    ^abc   bcde   cdef
    targets   abcd   ..ef   ...g

With `start_with_bos`, the later windows give their first place to a BOS too, and are ^cde and ^def.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from shardstore.checks import check_flag, check_int, require
from shardstore.device import import_torch, to_device
from shardstore.errors import OptionError, ShardstoreError, TokenizerError, warn
from shardstore.loader.ranks import process_group
from shardstore.measure.meter import sum_over_ranks
from shardstore.read.store import Store
from shardstore.tokenizer.load import load_tokenizer
from shardstore.wording import differences

Window = tuple[np.ndarray, int]  # the inputs followed by the last target, and how many of the last targets are scored
Batch = tuple[np.ndarray, np.ndarray]  # inputs and targets


def _context(store: Store) -> int:
    """Return the id from which a document's first token is predicted."""
    index = store.reader.index
    ids = index.tokenizer.special_ids if index.tokenizer else {}
    known = [*index.framing.prefix, *(ids[role] for role in ("bos", "eos") if role in ids), *index.framing.suffix]
    if not known:
        raise TokenizerError(f"{store.path} has no BOS or EOS from which to predict a document's first token.")
    return known[0]


def _texts(store: Store, rank: int = 0, world_size: int = 1) -> Iterator[np.ndarray]:
    """Yield the ids of a rank's documents without the framing, which another tool's first or last document may lack."""
    framing = store.reader.framing
    before, after = len(framing.prefix), len(framing.suffix)
    documents = store.documents
    for ids in documents if world_size == 1 else (documents[i] for i in range(rank, len(documents), world_size)):
        ids = ids[before:] if ids[:before].tolist() == framing.prefix else ids
        yield ids[:-after] if after and ids[-after:].tolist() == framing.suffix else ids


def _windows(
    texts: Iterator[np.ndarray], context: int, seq_len: int, stride: int, start_with_bos: bool
) -> Iterator[Window]:
    for text in texts:
        has_own_bos = start_with_bos and text[:1].tolist() == [context]
        ids = np.concatenate([[context], text[int(has_own_bos) :]])
        done = 0
        while done < len(ids) - 1:
            end = min(done + (stride if done else seq_len), len(ids) - 1)
            window = ids[max(end - seq_len, 0) : end + 1]
            if start_with_bos and end > seq_len:
                window = window[1:] if window[1] == context else np.concatenate([[context], window[1:]])
            yield window, end - done
            done = end


def _in_step_with_other_ranks(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield the batches, and then empty ones until all ranks are done. A sharded model needs each in every call."""
    nothing = np.zeros((1, 1), np.int32), np.full((1, 1), -100, np.int32)
    while True:
        batch = next(batches, nothing)
        if sum_over_ranks([batch is not nothing]) == [0]:
            return
        yield batch


def _batches(windows: Iterator[Window], batch_size: int) -> Iterator[Batch]:
    """Yield batches of inputs and targets, made of windows of similar length.

    Padding goes on the right, where a causal model can't see it.
    """
    while pool := sorted(islice(windows, 64 * batch_size), key=lambda window: -len(window[0])):
        for start in range(0, len(pool), batch_size):
            group = pool[start : start + batch_size]
            inputs = np.zeros((len(group), len(group[0][0]) - 1), np.int32)
            targets = np.full_like(inputs, -100)
            for row, (ids, count) in enumerate(group):
                inputs[row, : len(ids) - 1] = ids[:-1]
                targets[row, len(ids) - 1 - count : len(ids) - 1] = ids[-count:]
            yield inputs, targets


def _nats(output: Any, targets: Any, vocab_size: int) -> Any:
    """Return the total loss of a batch, given the model's output. Raise if the logits have the wrong shape."""
    logits: Any = getattr(output, "logits", output[0] if isinstance(output, tuple | list) else output)
    shape = tuple(getattr(logits, "shape", ()))
    if len(shape) != 3 or shape[:2] != tuple(targets.shape) or shape[2] < vocab_size:
        raise OptionError(f"The model must return logits of shape {(*targets.shape, vocab_size)}; it gave {shape}.")
    loss = import_torch().nn.functional.cross_entropy
    rows = (loss(row.float(), wanted.to(row.device), reduction="none") for row, wanted in zip(logits, targets))
    return sum(row.cpu().double().sum() for row in rows)


def _size_of_text(store: Store) -> int:
    """Return the number of bytes to divide by. Raise if not all of the store's text is scored."""
    if store.reader.muted is not None:
        raise OptionError("Every document is scored here. To leave some out, use `without` in place of `mute`.")
    if store.reader.has_mask:
        raise OptionError(f"{store.path} scores only parts of its text. For chat and pairs, use BitsPerByte on a view.")
    size = store.num_bytes
    if size is None:
        warn(f"{store.path} doesn't record the size of its text, so the bytes that its tokens stand for are used.")
        size = sum(int(store.token_bytes[text].sum()) for text in _texts(store))
    if not size:
        raise OptionError(f"{store.path} holds no text to score.")
    return size


def evaluate_bpb(
    model: Callable[[Any], Any],
    store: Store,
    seq_len: int,
    *,
    stride: int | None = None,
    batch_size: int = 8,
    device: Any = None,
    progress: bool = False,
    start_with_bos: bool = False,
    across_ranks: bool = False,
) -> dict[str, float]:
    """Score every document on its own, from a BOS or EOS, and divide by the size of the source text.

    `model` takes int64 ids of shape (rows, at most seq_len), and returns logits, or something with `.logits`. Each
    text token counts once. In a long document a window moves on by `stride`, so a smaller one gives more context.
    With `start_with_bos`, every window starts with a BOS, and the stride is at most `seq_len - 1`.

    With `across_ranks`, the ranks of `torch.distributed` share the documents. All must call it, and get one result.
    """
    torch = import_torch()
    stride = check_int("seq_len", seq_len) if stride is None else check_int("stride", stride)
    if stride > check_int("seq_len", seq_len):
        raise OptionError(f"A stride of {stride} would skip tokens: it must be at most seq_len, {seq_len}.")
    if check_flag("start_with_bos", start_with_bos):
        stride = min(stride, check_int("With start_with_bos, seq_len", seq_len, 2) - 1)
    size = _size_of_text(store)
    rank, world_size = (check_flag("across_ranks", across_ranks) and process_group()) or (0, 1)
    context = store.reader.bos_id() if start_with_bos else _context(store)
    windows = _windows(_texts(store, rank, world_size), context, seq_len, stride, start_with_bos)
    batches = _batches(windows, check_int("batch_size", batch_size))
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    if modules and device is None:
        device = next((parameter.device for parameter in modules[0].parameters()), None)
    modes = [module.training for module in modules]
    nats = 0.0
    tokens = 0
    try:
        if modules:
            modules[0].eval()
        with (
            torch.no_grad(),
            tqdm(desc="Scoring", total=store.num_tokens, unit="tok", unit_scale=True, disable=not progress) as bar,
        ):
            for inputs, targets in _in_step_with_other_ranks(batches) if world_size > 1 else batches:
                output = model(to_device(inputs, device))
                nats += float(_nats(output, to_device(targets, device), int(targets.max()) + 1))
                tokens += int((targets >= 0).sum())
                bar.update(min(tokens * world_size, store.num_tokens) - bar.n)
            bar.update(store.num_tokens - bar.n)
    finally:
        for module, mode in zip(modules, modes):
            module.training = mode
    if world_size > 1:
        nats, all_tokens = sum_over_ranks([nats, tokens])
        tokens = int(all_tokens)
    per_token = nats / max(tokens, 1)
    return {
        "bits_per_byte": nats / (math.log(2) * size),
        "token_perplexity": math.exp(per_token) if per_token < 700 else math.inf,
        "nats": nats,
        "tokens": tokens,
        "bytes": size,
        "documents": store.num_documents,
    }


def _sees_ahead(model: Any) -> bool:
    """Return whether changing a row's last token changes the logits before it, as it never does in a causal model."""

    def earlier_logits(last_id: int) -> Any:
        ids = to_device(np.array([[1, 2, last_id]]), model.device)
        return model(ids).logits[0, :2].float()

    with import_torch().no_grad():
        logits = earlier_logits(3)
        change = logits - earlier_logits(4)
    tolerance = 0.02 if model.dtype.itemsize < 4 else 1e-5
    return bool(change.abs().max() > tolerance * logits.abs().max())


def load_model(name: str, store: Store, device: str | None) -> tuple[Any, int | None]:
    """Load a `transformers` model, and return it with the longest context that it takes, if it has a limit.

    Raise if the model has another tokenizer than the store, or if it isn't causal.
    """
    transformers = require("transformers", "transformers")
    model_tokenizer = load_tokenizer(Path(name) if Path(name, "config.json").exists() else name)
    store_tokenizer = store.tokenizer
    if model_tokenizer.fingerprint != store_tokenizer.fingerprint:
        sides = [
            {"fingerprint": tokenizer.fingerprint, "vocabulary size": tokenizer.vocab_size}
            for tokenizer in (store_tokenizer, model_tokenizer)
        ]
        raise TokenizerError(
            f"{name} doesn't use the tokenizer of {store.path}, so the ids would mean other text to it:",
            *differences(sides[0], sides[1], ("the store has", "the model has")),
            f"Build a store with -t {name}.",
        )
    repository, _, revision = name.partition("@")
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(repository, revision=revision or None)
        model.to(device or ("cuda" if import_torch().cuda.is_available() else "cpu"))
    except (OSError, ValueError, RuntimeError, AssertionError) as error:
        raise ShardstoreError(f"Can't load {name} as a causal model: {str(error).splitlines()[0]}") from None
    if _sees_ahead(model):
        raise OptionError(f"{name} sees the tokens that it should predict. Bits per byte needs a causal model.")
    model.config.use_cache = False
    return model, getattr(model.config, "max_position_embeddings", None)
