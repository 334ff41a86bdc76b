"""The `train-tokenizer`, `compare` and `bpb` commands, which make and measure tokenizers and models."""

import argparse
import json
from typing import Any

from shardstore.checks import require
from shardstore.cli.flags import add_foreign, add_options, command, count, foreign, given
from shardstore.errors import OptionError
from shardstore.inputs.options import IDS, PAIRS, ReadOptions
from shardstore.wording import aligned, one_line

_COLUMNS = {  # by key: the heading, the format, the divisor
    "vocab_size": ("vocab", ",.0f", 1),
    "bytes_per_token": ("bytes/token", ".3f", 1),
    "bytes_per_token_margin": ("+/-", ".3f", 1),
    "tokens_per_word": ("tokens/word", ".2f", 1),
    "unknown_rate": ("unknown", ".2%", 1),
    "vocab_used": ("vocab used", ".1%", 1),
    "round_trip": ("round trip", ".1%", 1),
    "bigram_bits_per_byte": ("bigram bpb", ".3f", 1),
    "store_bytes": ("store MB", ",.2f", 1e6),
    "mb_per_second": ("MB/s", ",.1f", 1),
    "renyi_efficiency": ("Renyi", ".3f", 1),
    "whole_characters": ("whole chars", ".1%", 1),
    "digit_boundary_f1": ("digit F1", ".3f", 1),
    "rare_tokens": ("rare", ",.0f", 1),
    "one_document_tokens": ("one doc", ",.0f", 1),
    "parity": ("parity", ".2f", 1),
}
_VOCABULARY = ("model", "pattern", "special_tokens", "min_frequency", "single_digits")
_TRAINING = (*_VOCABULARY, "sample_size", "seed", "by", "overwrite", "progress")


def _sizes(text: str) -> int | list[int]:
    """Read one size, or several with commas between them.

    >>> _sizes("32,768"), _sizes("8192,32768"), _sizes("300,500")
    (32768, [8192, 32768], [300, 500])
    """
    parts = text.split(",")
    # No vocabulary of bytes has fewer than 256 tokens, so a smaller part is a group of digits.
    has_small_part = any(part.isdecimal() and int(part) < 256 for part in parts)
    if len(parts) == 1 or (has_small_part and all(len(part) == 3 for part in parts[1:])):
        return count("".join(parts))
    return list(map(count, parts))


def _weight(text: str) -> tuple[str, float]:
    name, _, weight = text.rpartition("=")
    try:
        return name, float(weight if name else "")
    except ValueError:
        raise argparse.ArgumentTypeError(f"a weight is written NAME=NUMBER, such as en=3; got {text!r}") from None


def _train(arguments: Any) -> None:
    from shardstore.measure.train import train_tokenizer

    options = {name: value for name in _TRAINING if (value := getattr(arguments, name)) is not None}
    options |= given(arguments, ReadOptions)
    options["weights"] = dict(arguments.weight) if arguments.weight else None
    reports = train_tokenizer(arguments.inputs, arguments.output, arguments.vocab_size, **options)
    for report in reports if isinstance(reports, list) else [reports]:
        print(f"Wrote {report['path']}: {report['vocab_size']:,} tokens, from {report['train_bytes']:,} bytes")
        if report["bytes_per_token"]:
            print(f"  {report['bytes_per_token']:.3f} bytes per token on {report['held_out_bytes']:,} held-out bytes")
        else:
            print("  there was too little text to hold any out")


def _cells(row: dict[str, Any]) -> list[str]:
    name = one_line(row["tokenizer"])
    if not row["comparable"]:
        name += " *"
    columns = [(row[key], style, divisor) for key, (_, style, divisor) in _COLUMNS.items() if key in row]
    return [name, *("-" if value is None else format(value / divisor, style) for value, style, divisor in columns)]


def _ties(rows: list[dict[str, Any]]) -> list[str]:
    """Return a line for each two tokenizers whose bytes per token don't differ in these rows of one group."""
    names = [row["tokenizer"] for row in rows]
    pairs = [
        (name, other)
        for i, name in enumerate(names)
        for other in names[i + 1 :]
        if other in rows[i]["not_different_from"]
    ]
    return [
        one_line(f"  {name} and {other} don't differ in bytes per token, at the 5% level.") for name, other in pairs
    ]


def _table(rows: list[dict[str, Any]]) -> str:
    headings = ["tokenizer", *(heading for key, (heading, _, _) in _COLUMNS.items() if key in rows[0])]
    heading_line, *row_lines = aligned([headings, *map(_cells, rows)])
    lines = [heading_line]
    for i, row in enumerate(rows):
        starts_a_group = i == 0 or row["group"] != rows[i - 1]["group"]
        if starts_a_group:
            name = "all" if row["group"] is None else one_line(row["group"])
            lines += ["", f"{name}: {row['documents']:,} documents, {row['bytes']:,} bytes"]
        lines.append(row_lines[i])
        if i + 1 == len(rows) or rows[i + 1]["group"] != row["group"]:
            lines += _ties([other for other in rows if other["group"] == row["group"]])
    if not all(row["comparable"] for row in rows):
        lines += ["", "* Lossy: some documents don't decode to their text, so these figures are not comparable."]
    return "\n".join(lines)


def _cuts(text: str, sources: list[str], as_json: bool) -> str:
    """Return the output of `compare --text`, which shows the tokens that each tokenizer cuts the text into."""
    from shardstore.measure.compare import load_all

    cuts = {
        name: [tokenizer.piece(token).decode(errors="backslashreplace") for token in tokenizer.encode(text)]
        for name, tokenizer in load_all(sources).items()
    }
    if as_json:
        return json.dumps(cuts, indent=2)
    width = max(map(len, cuts))
    lines = [f"{name:{width}}  {len(pieces):3}  |{'|'.join(pieces)}|" for name, pieces in cuts.items()]
    return "\n".join(map(one_line, lines))


def _compare(arguments: Any) -> None:
    from shardstore.measure.compare import compare
    from shardstore.measure.plot import plot, plot_sizes

    if bool(arguments.inputs) == (arguments.text is not None):
        raise OptionError("Give either inputs to compare on, or one string with --text.")
    if arguments.text is not None:
        if arguments.plot or arguments.plot_sizes or arguments.by or arguments.all_metrics:
            raise OptionError("--plot, --plot-sizes, --by and --all-metrics are for inputs, not for --text.")
        return print(_cuts(arguments.text, arguments.tokenizer, arguments.json))
    if arguments.plot or arguments.plot_sizes:
        require("matplotlib", "plot")  # before the work, not after it
    options = {name: getattr(arguments, name) for name in ("by", "all_metrics", "parallel_to", "sample_size")}
    rows = compare(arguments.inputs, arguments.tokenizer, **options, **given(arguments, ReadOptions))
    print(json.dumps(rows, indent=2) if arguments.json else _table(rows))
    if arguments.plot:
        plot(rows, arguments.plot)
    if arguments.plot_sizes:
        plot_sizes(rows, arguments.plot_sizes)


def _bpb(arguments: Any) -> None:
    from shardstore.measure.evaluate import evaluate_bpb, load_model
    from shardstore.read.open import open as open_store

    store = open_store(arguments.store, arguments.split, **foreign(arguments))
    model, longest = load_model(arguments.model, store, arguments.device)
    seq_len = min(longest or 2048, 2048) if arguments.seq_len is None else arguments.seq_len
    if longest and seq_len > longest:
        raise OptionError(f"{arguments.model} takes at most {longest} tokens; lower --seq-len.")
    stride = arguments.stride
    options = {"batch_size": arguments.batch_size, "start_with_bos": arguments.start_with_bos}
    result = evaluate_bpb(model, store, seq_len, stride=stride, progress=True, **options)
    if arguments.json:
        return print(json.dumps(result | {"seq_len": seq_len, "stride": stride or seq_len}, indent=2))
    print(f"{result['bits_per_byte']:.4f} bits per byte, token perplexity {result['token_perplexity']:.2f}")
    print(f"  over {result['documents']:,} documents, {result['tokens']:,} tokens and {result['bytes']:,} bytes")


def add_commands(commands: Any) -> None:
    parser = command(
        commands,
        "train-tokenizer",
        _train,
        "Train a tokenizer on a sample of the input, and measure it on held-out text.",
        """
        shardstore train-tokenizer data/ -o tokenizer.json --vocab-size 32768 --pattern gpt4
        shardstore train-tokenizer books/ -o bert.json --vocab-size 30000 --model wordpiece
        """,
    )
    parser.usage = "%(prog)s INPUT... -o FILE --vocab-size N [options]"
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="anything that `build` reads")
    add("-o", "--output", required=True, metavar="FILE", help="the file to write, or a folder that ends in /")
    add(
        "--vocab-size",
        type=_sizes,
        required=True,
        metavar="N",
        help="special tokens included; or several, as 8192,32768",
    )
    add("--overwrite", action="store_true", help="replace even a model's tokenizer")
    add("--progress", action=argparse.BooleanOptionalAction, default=True, help="show progress bars")
    add = parser.add_argument_group("training").add_argument
    add("--model", choices=("bpe", "wordpiece"), help="byte-level BPE (the default), or BERT's, with its five markers")
    add("--pattern", help="how BPE splits text into words: gpt2 (the default), gpt4, nanochat, o200k or a regex")
    add("--special-tokens", nargs="*", metavar="TOKEN", help="they take the lowest ids (default: <|endoftext|>)")
    add("--min-frequency", type=count, metavar="N", help="of a pair that is merged (default: 2)")
    add("--single-digits", action="store_true", help="one token for each digit")
    add("--sample-size", metavar="SIZE", help="the most text to train on (default: 200MB)")
    add("--seed", type=count, help="picks the sample (default: 0)")
    add(
        "--weight",
        type=_weight,
        action="append",
        metavar="NAME=W",
        help="an input's share of the sample; once for each",
    )
    add("--by", metavar="FIELD", help="the weights are for the values of this field, and not for the inputs")
    add_options(parser, ReadOptions, without=("max_tokens", "ids_field", "mask_field"))

    parser = command(
        commands,
        "compare",
        _compare,
        "Compare tokenizers on the same documents.",
        """
        shardstore compare data/ -t gpt2 -t tokenizer.json -t bytes --by language --plot compare.png
        shardstore compare -t gpt2 -t bert-base-uncased --text 'Größe: 12345'
        """,
    )
    parser.usage = "%(prog)s INPUT... -t TOKENIZER -t TOKENIZER [options]"
    add = parser.add_argument
    add("inputs", nargs="*", metavar="INPUT", help="anything that `build` reads")
    add("-t", "--tokenizer", action="append", required=True, help="give it once for each")
    add("--by", metavar="FIELD", help="also compare by this field of the records, or by `file`")
    add("--text", metavar="STRING", help="show how each one cuts this string, and nothing else")
    add("--json", action="store_true", help="print JSON")
    add("--plot", metavar="FILE", help="draw a chart (needs the `plot` extra)")
    add("--plot-sizes", metavar="FILE", help="draw bytes per token against the size of the vocabulary")
    add("--all-metrics", action="store_true", help="add Renyi efficiency, whole characters, numbers and rare tokens")
    add("--parallel-to", metavar="GROUP", help="the groups are translations of this one; add their parity")
    add("--sample-size", default="8MB", metavar="SIZE", help="the most text for each bigram (default: 8MB)")
    pair_options = ReadOptions.names_where(lambda facts: facts.group in (PAIRS, IDS))
    add_options(parser, ReadOptions, without=("max_tokens", *pair_options))

    parser = command(
        commands,
        "bpb",
        _bpb,
        "Measure the bits per byte of a `transformers` model on a split.",
        "shardstore bpb corpus --model distilbert/distilgpt2 --stride 512 --json",
    )
    add = parser.add_argument
    add("store", metavar="STORE")
    add("--model", required=True, metavar="NAME", help="a Hub name or a folder")
    add("--split", default="val", metavar="NAME", help="(default: val)")
    add("--seq-len", type=count, metavar="N", help="the context (default: the model's, up to 2048)")
    add("--stride", type=count, metavar="N", help="new tokens in each later window (default: the whole context)")
    add("--start-with-bos", action="store_true", help="start every window with a BOS, as Gemma needs")
    add("--batch-size", type=count, default=4, metavar="N", help="(default: 4)")
    add("--device", help="(default: cuda if there is one)")
    add("--json", action="store_true", help="print JSON")
    add_foreign(parser)
