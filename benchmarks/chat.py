"""A chat build beside `datasets.map` with `apply_chat_template`, as whole processes with two workers each."""

import argparse
import importlib.util
import json
import shutil
import sys
from functools import partial
from pathlib import Path

from common import SHARDSTORE, report, timed
from corpus import DATA, ensure
from write import OUT, in_turns, prepare

CHATS = DATA / "chats.jsonl"
TOKENIZER = DATA / "tokenizers" / "smollm2"
TEMPLATES = ["smollm2", "llama3_1", "qwen3"]
TURN_SIZES = (200, 800)  # characters of a user's turn and of a reply
MOST_TURNS = 6


def make_chats() -> None:
    """Cut the corpus's documents into turns."""
    with ensure().open() as corpus, CHATS.open("w") as out:
        for line in corpus:
            text, messages = json.loads(line)["text"], []
            while len(text) > sum(TURN_SIZES) and len(messages) < MOST_TURNS:
                for role, size in zip(("user", "assistant"), TURN_SIZES):
                    messages.append({"role": role, "content": text[:size]})
                    text = text[size:]
            if messages:
                print(json.dumps({"messages": messages}, ensure_ascii=False), file=out)


def with_datasets(template: str) -> None:
    """The usual way. It makes no loss mask, since stock templates have no generation tags."""
    import datasets
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(TOKENIZER, chat_template=Path(template).read_text())

    def tokenize(rows: dict) -> dict:
        return {"input_ids": tokenizer.apply_chat_template(rows["messages"], return_dict=False)}

    chats = datasets.Dataset.from_json(str(CHATS), cache_dir=str(OUT))
    chats.map(tokenize, batched=True, num_proc=2, remove_columns=chats.column_names)


def run(command: list) -> tuple[float, float]:
    shutil.rmtree(OUT, ignore_errors=True)
    return timed(command, TOKENIZERS_PARALLELISM="false")


def beside_datasets(name: str, repeats: int) -> dict:
    template = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja"
    ours = [*SHARDSTORE, "build", CHATS, "-o", OUT, "-t", TOKENIZER, "--workers", 2]
    ours += ["--messages-field", "messages", "--chat-template", template]
    runs = {"shardstore": partial(run, ours), "datasets": partial(run, [sys.executable, __file__, "--peer", template])}
    seconds = {name: result["seconds"] for name, result in in_turns(runs, repeats, same_ids=False).items()}
    return {"template": name, **seconds, "times as fast": seconds["datasets"] / seconds["shardstore"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer", metavar="TEMPLATE", help="run the peer once")
    arguments = parser.parse_args()
    if arguments.peer:
        return with_datasets(arguments.peer)
    prepare()
    make_chats()
    report("chat", [beside_datasets(name, arguments.repeats) for name in TEMPLATES])


if __name__ == "__main__":
    main()
