"""A mixture from a TOML file."""

import json

import numpy as np
import pytest
from support.helpers import real_texts, store_of, write

import shardstore as ss

MIX = """
seq_len = 100
seed = 3

[sources.web]
path = "web"
weight = 3

[sources.code]
path = "code"
view = "packed"
weight = 1

[[stages]]
from_tokens = "0.1M"
weights = { web = 0, code = 1 }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    store_of(folder / "web", real_texts(100, 60))
    store_of(folder / "code", real_texts(30, 20))
    return folder


def test_it_is_the_mixture_that_python_would_make(folder):
    loaded = ss.load_mixture(write(folder / "mix.toml", "\ufeff" + MIX.replace("\n", "\r\n")))
    views = {"web": ss.Chunks(ss.open(folder / "web"), 100), "code": ss.Packed(ss.open(folder / "code"), 100)}
    by_hand = ss.Mixture(views, {0: [3, 1], 1000: [0, 1]}, seed=3)
    for epoch in (0, 20):
        np.testing.assert_equal(loaded.take(range(len(loaded)), epoch), by_hand.take(range(len(by_hand)), epoch))
    assert ss.load_mixture(folder / "mix.toml", 50, fields=["labels"])[0]["labels"].shape == (50,)


def test_the_command_tells_tokens_and_passes(folder, cli):
    path = write(folder / "mix.toml", MIX)
    web, code = json.loads(cli("mix", path, "--tokens", "100B", "--json").out)
    assert (web["tokens"], web["passes"]) == (75_000, 750 / ((web["stored_tokens"] - 1) // 100))
    assert code["tokens"] == pytest.approx(code["passes"] * code["stored_tokens"])
    assert cli("mix", path, "--tokens", "1e5").out.splitlines()[1].split()[2:4] == ["75,000", "75.0%"]


def test_a_tab_in_a_name_leaves_the_table_aligned(folder, cli):
    path = write(folder / "tab.toml", 'seq_len = 100\n[sources."a\\tb"]\npath = "web"\nweight = 1\n')
    headings, row = cli("mix", path).out.splitlines()
    assert row.startswith("a\\tb ")
    assert len(row) == len(headings)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight = 3", "wieght = 3", "unknown key 'wieght'"),
        ("weight = 3", "", "one weight for each"),
        ("weight = 3", "weight = '3'", "Weights are finite numbers"),
        ("weight = 3", "weight = 0,5", "line 7"),
        ("seq_len = 100", "", "needs a seq_len"),
        ('path = "web"', 'path = "nowhere"', "nowhere is not a store"),
        ('"packed"', '"heaped"', "view of code"),
        ('"0.1M"', '"lots"', "from_tokens must be a whole number"),
        ('"0.1M"', "0", "Stage 1 needs a from_tokens"),
    ],
)
def test_a_mistake_is_named_with_the_file(folder, old, new, message):
    with pytest.raises(ss.ShardstoreError, match=rf"bad\.toml.*{message}"):
        ss.load_mixture(write(folder / "bad.toml", MIX.replace(old, new)))
