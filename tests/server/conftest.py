import pytest
from support.helpers import build, real_texts, store_of, write
from support.serving import ARABIC, HOSTILE

import shardstore as ss

TURNS = [{"role": "user", "content": "Is it far?"}, {"role": "assistant", "content": "Two miles."}]
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
MIXTURE = """seq_len = 64
sources.prose = {path = "text", view = "packed", where = "language == 'b'", weight = 3}
sources.talk = {path = "chat", view = "packed", weight = 1}
stages = [{from_tokens = 6400, weights = {prose = 1, talk = 1}}]
"""


@pytest.fixture(autouse=True)
def _no_proxy_and_no_fixed_token(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("SHARDSTORE_TOKEN", raising=False)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Stores of text, chats, preferences and awkward texts, and a mixture."""
    folder = tmp_path_factory.mktemp("served")
    texts = [*real_texts(120, 100), "far " * 1000 + "the needle " + "away " * 400]
    rows = [{"text": text, "language": "ab"[number % 2]} for number, text in enumerate(texts)]
    build(
        write(folder / "in.jsonl", rows),
        folder / "text",
        keep="language",
        val_input=write(folder / "val.jsonl", [{"text": "held out", "language": "a"}]),
        shard_size=9000,
    )
    chats = write(folder / "chats.jsonl", [{"messages": TURNS}] * 40)
    build(chats, folder / "chat", messages_field="messages", chat_template=write(folder / "chat.jinja", TEMPLATE))
    pair = {"prompt": "Is it far? ", "chosen": "Two miles.", "rejected": "No idea."}
    build(write(folder / "pairs.jsonl", [pair] * 9), folder / "pairs", **{f"{name}_field": name for name in pair})
    odd = [{"text": text, HOSTILE: HOSTILE} for text in (ARABIC, "a🦊e\u0301 👨‍👩‍👧\tb\n\u202ec", HOSTILE)]
    build(write(folder / f"{HOSTILE}.jsonl", odd), folder / "odd", text_field="text", keep=[HOSTILE])
    store_of(folder / "lines", ["One line.\nAnother one.\nA third."], sentences=True)
    write(folder / "mix.toml", MIXTURE)
    return folder


@pytest.fixture(scope="session")
def server(folder):
    things = (folder / name for name in ("text", "chat", "pairs", "odd", "lines"))
    with ss.serve(*things, tokenizers=["bytes"], port=0, quiet=True) as running:
        yield running
