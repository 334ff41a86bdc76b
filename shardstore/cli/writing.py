"""The commands that write a store or its samples: `build`, `plan`, `run`, `commit`, `convert`, `copy` and `mlm`."""

import json
from typing import Any

from shardstore.cli.cleaning import add_near_settings, add_overlap_settings
from shardstore.cli.flags import add_foreign, add_options, command, count, foreign, given
from shardstore.pipeline.options import BuildOptions

_RUN_FLAGS = ("workers", "progress")
_kept_until_exit: list[object] = []  # Freeing a vocabulary takes longer than ending the process does.


def _request(arguments: Any) -> dict[str, Any]:
    """Return the arguments of `build` or `plan` as keywords for `Build`."""
    names = ("inputs", "output", "tokenizer", "val_input", "completion_tokenizer")
    return {name: getattr(arguments, name) for name in names} | given(arguments, BuildOptions)


def _build(arguments: Any) -> None:
    from shardstore.pipeline.api import Build

    build = Build(**_request(arguments))
    _kept_until_exit[:] = [build]
    print(build.run())


def _plan(arguments: Any) -> None:
    from shardstore.pipeline.api import Build

    tasks = Build(**_request(arguments)).plan()
    print(f"Planned {tasks:,} tasks in {arguments.output}" if tasks else f"{arguments.output} has this build already.")


def _run(arguments: Any) -> None:
    from shardstore.pipeline.api import run_plan

    tasks = run_plan(arguments.store, arguments.rank, arguments.world_size, **given(arguments, BuildOptions))
    print(f"Rank {arguments.rank} of {arguments.world_size} has finished its {tasks:,} tasks.")


def _commit(arguments: Any) -> None:
    from shardstore.pipeline.api import commit_plan

    print(commit_plan(arguments.store))


def _convert(arguments: Any) -> None:
    from shardstore.conversion.convert import convert
    from shardstore.errors import OptionError
    from shardstore.pipeline.documents import read_documents

    names = ("to", "split", "allow_loss", "dedup", "near_dedup", "threshold", "within", "words", "boilerplate")
    options = {name: getattr(arguments, name) for name in names} | foreign(arguments)
    if arguments.without_overlap:
        options["without_overlap"] = read_documents(arguments.without_overlap, text_field=arguments.item_field)
    elif arguments.item_field:
        raise OptionError("--text-field names the field of the test items. Give --without-overlap too.")
    print(convert(arguments.sources, arguments.output, **options, **given(arguments, BuildOptions)))


def _copy(arguments: Any) -> None:
    from shardstore.conversion.copy import copy

    print(copy(arguments.source, arguments.destination, **given(arguments, BuildOptions)))


def _mlm(arguments: Any) -> None:
    from shardstore.conversion.samples import write_samples
    from shardstore.read.open import open as open_store
    from shardstore.views.masked import MaskedLM

    store = open_store(arguments.store, arguments.split)
    pairs = None if arguments.pairs == "none" else arguments.pairs
    view = MaskedLM(store, arguments.seq_len, pairs, arguments.mask_prob, seed=arguments.seed)
    print(json.dumps(write_samples(view, arguments.output, arguments.max_samples, legacy=arguments.legacy), indent=2))


def _add_request(parser: Any, without: tuple[str, ...] = ()) -> None:
    """Add the arguments that `build` and `plan` share."""
    parser.usage = "%(prog)s INPUT... -o STORE -t TOKENIZER [options]"
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="files, folders, globs, URLs, hf:NAME, or - for standard input")
    add("-o", "--output", required=True, metavar="STORE", help="the store's folder, or its URL")
    add("-t", "--tokenizer", required=True, help="bytes, a Hub name, a model's folder or file, or tiktoken:NAME")
    add("--val-input", nargs="+", action="extend", metavar="INPUT", help="read the val split from these")
    add("--completion-tokenizer", metavar="TOKENIZER", help="for pairs: the completion's own; -t is then the prompt's")
    add_options(parser, BuildOptions, without=without)


def add_commands(commands: Any) -> None:
    parser = command(
        commands,
        "build",
        _build,
        "Tokenize text into a store. After any interruption, the same command goes on.",
        """
        shardstore build data/ -o corpus -t gpt2 --val 0.001
        shardstore build hf:DKYoon/SlimPajama-6B -o sample -t gpt2 --max-tokens 1e8
        shardstore build chats.jsonl -o sft -t HuggingFaceTB/SmolLM2-135M-Instruct --messages-field messages
        """,
    )
    _add_request(parser)

    stages = """
        shardstore plan data/ -o corpus -t gpt2
        shardstore run corpus --rank $SLURM_ARRAY_TASK_ID --world-size 64
        shardstore commit corpus
        """
    parser = command(commands, "plan", _plan, "Divide a build into tasks, for `run` and `commit`.", stages)
    _add_request(parser, ("scheduler", *_RUN_FLAGS))
    parser = command(commands, "run", _run, "Finish one rank's share of a plan. Running it twice is harmless.", stages)
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--rank", type=count, default=0, metavar="R", help="counted from 0")
    parser.add_argument("--world-size", type=count, default=1, metavar="W", help="how many ranks share the plan")
    add_options(parser, BuildOptions, only=_RUN_FLAGS)
    summary = "Make the store from a plan's tasks, or list the missing ones."
    parser = command(commands, "commit", _commit, summary, stages)
    parser.add_argument("store", metavar="STORE")

    parser = command(
        commands,
        "convert",
        _convert,
        "Import, merge, reshard, shuffle or export token files, without tokenizing again.",
        """
        shardstore convert nanoGPT/data/openwebtext -o corpus -t gpt2 --eos-id 50256
        shardstore convert tokenized.parquet -o sft -t gpt2
        shardstore convert web code -o mixed --shuffle 0
        shardstore convert corpus -o clean --where 'score >= 3' --dedup
        shardstore convert corpus -o clean --near-dedup --without-overlap test.jsonl --text-field question
        shardstore convert corpus -o exported --to llmc
        """,
    )
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="stores, other trainers' token files, or tables with input_ids")
    add("-o", "--output", required=True, metavar="OUT", help="the folder to write")
    add("--to", choices=("store", "nanogpt", "llmc", "megatron", "jsonl"), default="store", help="(default: store)")
    add("--split", metavar="NAME", help="convert only this split")
    add("--allow-loss", action="store_true", help="export even if the layout can't hold masks or boundaries")
    shared = ("where", "shuffle", "shard_size", "compress", "append", "overwrite", "workers", "progress")
    add_options(parser, BuildOptions, only=shared)
    cleaning = parser.add_argument_group("leaving out copies and test items")
    add = cleaning.add_argument
    add("--dedup", action="store_true", help="leave out each document that is an exact copy of an earlier one")
    add("--near-dedup", action="store_true", help="leave out each document that is a near copy of an earlier one")
    add_near_settings(cleaning, threshold=None)
    about = "leave out each document that shares 13 words with an item of these files"
    add("--without-overlap", nargs="+", action="extend", metavar="FILE", help=about)
    add("--text-field", dest="item_field", metavar="NAME", help="the field with an item's text")
    add_overlap_settings(cleaning)
    add_foreign(parser)

    examples = """
        shardstore copy corpus s3://bucket/corpus --compress zstd
        shardstore copy s3://bucket/corpus corpus --compress none
        """
    summary = "Copy a store, and check it. After any interruption, it goes on."
    parser = command(commands, "copy", _copy, summary, examples)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("destination", metavar="DESTINATION")
    parser.add_argument("--compress", choices=("zstd", "none"), help="(default: as it is)")
    parser.add_argument("--workers", type=count, metavar="N", help="shards on their way at once (default: 8)")
    add_options(parser, BuildOptions, only=("overwrite", "progress"))

    parser = command(
        commands,
        "mlm",
        _mlm,
        "Write fixed BERT samples to FOLDER/samples.jsonl, and their figures to FOLDER/stats.json.",
        """
        shardstore build books/ -o books-store -t bert-base-uncased --sentences
        shardstore mlm books-store -o samples --pairs nsp --max-samples 100000
        """,
    )
    add = parser.add_argument
    add("store", metavar="STORE")
    add("-o", "--output", required=True, metavar="FOLDER")
    add("--pairs", choices=("nsp", "sop", "none"), default="none", help="the task beside masking (default: none)")
    add("--split", metavar="NAME", help="(default: train)")
    add("--seq-len", type=count, default=128, metavar="N", help="(default: 128)")
    add("--mask-prob", type=float, default=0.15, metavar="P", help="(default: 0.15)")
    add("--max-samples", type=count, metavar="N", help="write a seeded choice of this many (default: all)")
    add("--seed", type=count, default=0, help="(default: 0)")
    add("--legacy", action="store_true", help="write mlm_labels, and nsp_label or sop_label with 1 for the true order")
