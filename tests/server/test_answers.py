"""What the server tells the pages, beside what the library gives."""

import json
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import DATA, sparse_store, store_of, write
from support.serving import ask, request

import shardstore as ss
from shardstore.read.explore import scan, search
from shardstore.server import api, documents, overview, runs


def served(*things, **options):
    return ss.serve(*things, port=0, quiet=True, **options)


def listed(server, **values):
    """Follow a listing to its end."""
    found, following = [], 0
    while (answer := ask(server, "documents", from_=following, **values))["next"] > following:
        found += answer["documents"]
        following = answer["next"]
    return found


def test_a_search_and_a_filter_find_what_the_library_finds(folder, server, monkeypatch):
    monkeypatch.setattr(documents, "_SECONDS", 0)
    monkeypatch.setattr(scan, "BLOCK_TOKENS", 500)
    store = ss.open(folder / "text")
    with_text, in_b = set(store.search("e ").tolist()), set(range(1, 121, 2))
    for values, expected in [
        ({}, range(121)),
        ({"search": "e "}, with_text),
        ({"where": "language == 'b'"}, in_b),
        ({"search": "e ", "where": "language == 'b'"}, with_text & in_b),
    ]:
        assert [found["document"] for found in listed(server, data="text/train", **values)] == sorted(expected)


def test_the_pages_of_a_document_have_each_token_once(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_WINDOW_TOKENS", 1000)
    store = store_of(tmp_path / "long", ["🦊" * 1500 + "needle"])
    with served(store) as server:
        [found] = listed(server, data="long/train", search="needle")
        assert (found["at"], found["preview"][1]) == (6001, "needle")
        pages = [
            ask(server, "document", data="long/train", at=at, search="needle")["sides"][0] for at in (0, 2048, 6001)
        ]
    assert [token for page in pages for token in page["ids"]] == store.documents[0].tolist()
    assert all(bytes.fromhex("".join(page["bytes"])).decode() for page in pages)
    assert [[pages[2]["first"] + edge for edge in match] for match in pages[2]["matches"]] == [[6001, 6007]]


def test_the_charts_are_the_stats_or_a_marked_sample(folder, server, monkeypatch):
    stats = ss.open(folder / "text").stats("language")
    charts = ask(server, "charts", data="text/train", by="language")
    assert (charts["lengths"], charts["groups"], charts["counted"]) == (stats["lengths"], stats["groups"], 121)
    monkeypatch.setattr(overview, "_MOST_COUNTED", 10)
    charts = ask(server, "charts", data="text/train", by="language")
    assert charts["counted"] < charts["total"]
    assert sum(group["tokens"] for group in charts["groups"]["largest"]) == charts["counted_tokens"]


def check_batch(server, loader, step, **values):
    arrays, held = loader.inspect(step)
    for row, row_documents in enumerate(held):
        answer = ask(server, "batch", step=step, rank=loader.rank, row=row, **values)
        [track] = answer["tracks"]
        assert (track["ids"], track["fields"]["targets"]) == (
            arrays["input_ids"][row].tolist(),
            arrays["targets"][row].tolist(),
        )
        assert track["scored"] == [False, *(arrays["targets"][row, :-1] != -100).tolist()]
        assert len(answer["documents"]) == len(row_documents)
        for start, linked in zip(track["starts"], answer["documents"]):
            [side] = ask(server, "document", data=linked["data"], document=linked["document"])["sides"]
            assert track["ids"][start] in side["ids"]
            places = ask(server, "steps", **values | {"data": linked["data"], "document": linked["document"]})
            found = [(place["step"], place["rank"], place["row"]) for place in places["places"]]
            assert (step, loader.rank, row) in found or places["count"] > len(found)


@pytest.mark.parametrize("view", ["Chunks", "Packed", "Padded"])
def test_batches_with_the_pages_settings(folder, server, view):
    loader = ss.Loader(getattr(ss, view)(ss.open(folder / "chat"), 96), 3, seed=4, rank=1, world_size=2, numpy=True)
    check_batch(server, loader, 1, data="chat/train", view=view, seq_len=96, batch_size=3, world_size=2, seed=4)


def test_a_running_loader_is_followed_and_not_moved(folder):
    def made():
        return ss.Loader(
            ss.load_mixture(folder / "mix.toml"),
            2,
            rank=1,
            world_size=2,
            shuffle="lanes",
            numpy=True,
            rotate_ranks=True,
        )

    loader, unwatched = made(), made()
    with served(loader) as server:
        for step, (batch, expected) in enumerate(islice(zip(loader, unwatched), 3), 1):
            assert ask(server, "batch", data="text/train", rank=0)["step"] == step
            assert batch.keys() == expected.keys() and np.array_equal(batch["targets"], expected["targets"])
        check_batch(server, loader, 9, data="text/train")
        assert (loader.state_dict(), loader.rank) == (unwatched.state_dict(), 1)
        shares = ask(server, "shares", run="Loader", tokens="1M")
    assert {source["name"]: source["passes"] for source in shares["sources"]} == loader.view.passes(10**6 // 64)


def test_a_view_of_the_users_is_read_only_if_it_allows_that(folder):
    class Reversed(ss.Transform):
        def transform(self, batch, indices, epochs):
            return {field: values[:, ::-1] for field, values in batch.items()}

    view = Reversed(ss.Chunks(ss.open(folder / "text"), 8))
    with served(view) as server:
        assert "thread_safe = True" in ask(server, "batch", 400, data="text/train")["error"]
        view.thread_safe = True
        assert (
            ask(server, "batch", data="text/train", shuffle="none")["tracks"][0]["ids"] == view[0]["input_ids"].tolist()
        )


@pytest.mark.parametrize("kind", ["chunks", "windows", "packed", "mixture"])
def test_it_starts_from_a_saved_state(folder, tmp_path, kind):
    store = ss.open(folder / "text")
    view = {
        "chunks": lambda: ss.Chunks(store, 50, 20, "pad"),
        "windows": lambda: ss.Chunks(store, 16, window=64),
        "packed": lambda: ss.Packed(store, 50, "truncate", start_with_bos=True),
        "mixture": lambda: ss.load_mixture(folder / "mix.toml"),
    }[kind]()
    loader = ss.Loader(view, 3, seed=7 * (kind != "mixture"), rank=1, world_size=2, numpy=True)
    list(islice(loader, 3))
    loader.batch_size = 2
    list(islice(loader, 2))
    state = write(tmp_path / "state.json", json.dumps(loader.state_dict()).encode("utf-16"))
    with served(folder / "text", folder / "mix.toml", state=state, world_size=2) as server:
        assert ask(server, "batch", data="text/train")["step"] == 5
        for step in (1, 6):
            check_batch(server, loader, step, data="text/train")
    for options, message in [({"state": state}, "store that you name"), ({"state": folder / "mix.toml"}, "json.dump")]:
        with pytest.raises(ss.StateError, match=message):
            served(folder / "chat", **options)


def test_the_batches_of_a_selection_link_to_its_own_numbers(folder):
    with served(ss.open(folder / "text").select([9, 3, 50])) as server:
        answer = ask(server, "batch", data="text/train", view="Padded", shuffle="none", row=2)
    assert answer["documents"] == [{"source": None, "data": "text/train", "document": 2}]


def test_a_trillion_tokens(tmp_path, monkeypatch):
    sparse_store(tmp_path / "huge", 1000, 1 << 30, first_document=2000)
    with served(tmp_path / "huge") as server:
        assert ask(server, "charts", data="huge/train")["counted"] <= 32
        assert len(ask(server, "documents", data="huge/train", from_=1500)["documents"]) == 25
        assert ask(server, "document", data="huge/train", document=1999, at=10**9)["sides"][0]["ids"] == [0] * 2048
        assert len(ask(server, "batch", data="huge/train", step=10**8)["rows"]) == 8
        assert ask(server, "steps", data="huge/train", document=1000)["count"] >= 2
        assert "Loader.when" in ask(server, "steps", 400, data="huge/train", document=1999)["error"]
        monkeypatch.setattr(runs, "MOST_PACKED", 1000)
        assert "Make the view in Python" in ask(server, "batch", 400, data="huge/train", view="Packed")["error"]


def test_every_page_answers_for_a_bucket_an_old_store_and_another_tools_files(folder, bucket):
    ss.copy(folder / "text", url := bucket.new_url(), compress="zstd")
    with served(url, DATA / "version-1/sentences", DATA / "foreign/megatron_int32", tokenizers=["bytes"]) as server:
        for data in ask(server, "contents")["splits"]:
            for name in api.ANSWERS.keys() - {"shares", "contents"}:
                assert ask(server, name, data=data, text="a", seq_len=2, batch_size=1)


def test_questions_past_a_limit_are_refused(server):
    for name, values, message in [
        ("document", {"document": 121}, "from 0 to 120"),
        ("documents", {"search": "a" * 1001}, "at most 1,000 characters"),
        ("documents", {"where": "__import__('os')"}, "condition"),
        ("cuts", {"text": "a" * 20_001}, "at most 20,000 characters"),
        ("batch", {"seq_len": "1M"}, "from 1 to 131,072"),
        ("batch", {"batch_size": 5000}, "from 1 to 1,024"),
        ("store", {"data": "/etc/train"}, "no split"),
        ("batch", {"run": "../chat/train"}, "must be one of"),
    ]:
        assert message in ask(server, name, 400, **{"data": "text/train"} | values)["error"]
    bodies = ["", "[]", '{"data": 1}', "[" * 100_000, " " * (api.LARGEST_QUESTION + 1)]
    assert [request(server.url, "api/store", method="POST", body=body).status for body in bodies] == [400] * 4 + [413]


NAMES = [
    "document",
    "from",
    "count",
    "at",
    "step",
    "rank",
    "row",
    "seq_len",
    "batch_size",
    "world_size",
    "seed",
    "tokens",
]
NAMES += ["search", "where", "text", "by", "view", "shuffle", "run"]
VALUES = ["0", "1", "2", "7", "-1", "121", "2e3", "9e15", "1e999", "x", "\ud800", "\0", "Packed", "lanes", "tokens > 9"]


@settings(max_examples=300)
@given(
    st.sampled_from(list(api.ANSWERS)),
    st.sampled_from(["text/train", "text/val", "pairs/train", "lines/train", "odd/train"]),
    st.dictionaries(st.sampled_from(NAMES), st.sampled_from(VALUES), max_size=6),
)
@pytest.mark.filterwarnings("ignore::shardstore.ShardstoreWarning")
def test_any_question_gets_an_answer_or_a_reason(server, name, data, values):
    reply = request(server.url, f"api/{name}", method="POST", body=json.dumps(values | {"data": data}))
    assert reply.status in (200, 400) and json.loads(reply.data)
