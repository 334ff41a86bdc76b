"""What users wrote or stored with release 1 keeps working: programs, pickles, and builds that are run again.

The frozen pickles and builds name their files below /proc/self/cwd, which leads to whichever folder a test is in.
"""

import dataclasses
import inspect
import json
import os
import pickle
import shutil

import pytest
from support.helpers import DATA, contents, store_of

import shardstore as ss
from shardstore import nanochat
from shardstore.cli.main import make_parser
from shardstore.pipeline.options import BuildOptions

FROZEN = DATA / "version-1"
BUILDS = json.loads((FROZEN / "builds/requests.json").read_text())
NOT_MADE_BY_USERS = {
    "Server",
    "Step",
    "Store",
    "Tokenizer",
    "NanochatTokenizer",
    "ShardstoreError",
    "ShardstoreWarning",
}


def parameter_facts(name, function):
    """What a caller can rely on. A new keyword with a default adds a fact, and changes none."""
    parameters = inspect.signature(function).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD) and one.name != "self"]
    yield f"{name} requires ({', '.join(one.name for one in named if one.default is one.empty)})"
    for position, parameter in enumerate(named):
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at position {position}"
        if parameter.default is not parameter.empty:
            yield f"{name} takes {parameter.name}={parameter.default!r}"


def name_facts(prefix, module):
    for name in sorted(module.__all__):
        value = getattr(module, name)
        yield prefix + name
        if name not in NOT_MADE_BY_USERS and not name.endswith("Error"):
            yield from parameter_facts(prefix + name, value)
        if inspect.isclass(value) and not issubclass(value, BaseException):
            for member, item in inspect.getmembers(value):
                if not member.startswith("_"):
                    yield f"{prefix}{name}.{member}"
                if not member.startswith("_") and inspect.isfunction(item):
                    yield from parameter_facts(f"{prefix}{name}.{member}", item)


def attribute_facts(folder):
    """The attributes that only an instance has."""
    store, lines = ss.open(FROZEN / "text"), ss.open(FROZEN / "sentences")
    chunks = ss.Chunks(store, 8)
    with ss.Writer(folder, "bytes") as writer:
        writer.add_texts(["a"])
    with ss.serve(store, port=0, quiet=True) as server:
        pass
    instances = {
        "Server": server,
        "Step": next(ss.Loader(chunks, 2, numpy=True).steps(2)),
        "Store": store,
        "Store.tokens": store.tokens,
        "Tokenizer": lines.tokenizer,
        "CompositeTokenizer": ss.CompositeTokenizer("bytes"),
        "Chunks": chunks,
        "Packed": ss.Packed(store, 16),
        "Padded": ss.Padded(store, 256),
        "MaskedLM": ss.MaskedLM(lines, 16),
        "Mixture": ss.Mixture({"a": chunks}, [1]),
        "Loader": ss.Loader(chunks, 2, numpy=True),
        "Writer": writer,
        "Summary": writer.summary,
        "nanochat.NanochatTokenizer": nanochat.get_tokenizer("bytes"),
    }
    for name, instance in instances.items():
        yield from (f"{name}.{member}" for member in dir(instance) if not member.startswith("_"))


def command_facts():
    for name, parser in make_parser()._subparsers._group_actions[0].choices.items():
        required = [action.dest for action in parser._actions if action.required]
        yield f"shardstore {name} requires ({', '.join(required)})"
        yield from (f"shardstore {name} {flag}" for action in parser._actions for flag in action.option_strings)


def surface(folder):
    yield from name_facts("", ss)
    yield from name_facts("nanochat.", nanochat)
    yield from attribute_facts(folder)
    yield from (f"option {field.name}={field.default!r}" for field in dataclasses.fields(BuildOptions))
    yield from command_facts()


def test_every_released_name_parameter_and_flag_is_still_there(tmp_path):
    released = (DATA / "surface.txt").read_text().splitlines()
    present = set(surface(tmp_path))
    assert [fact for fact in released if fact not in present] == []


@pytest.mark.parametrize(
    ("later", "is_compatible"),
    [
        (lambda path, split=None, *, io="mmap", check=True: None, True),
        (lambda path, split=None, check=True, *, io="mmap": None, True),
        (lambda path, split=None: None, False),
        (lambda path, check=True, split=None, *, io="mmap": None, False),
        (lambda path, split="train", *, io="mmap": None, False),
        (lambda path, split=None, *, io="mmap", check: None, False),
    ],
)
def test_the_surface_lets_a_function_grow_but_not_change(later, is_compatible):
    released = set(parameter_facts("open", lambda path, split=None, *, io="mmap": None))
    assert (released <= set(parameter_facts("open", later))) == is_compatible


def as_lists(batch):
    return {field: rows.tolist() for field, rows in batch.items()}


def observed(thing):
    """What a user would get from a pickled object, as JSON."""
    if isinstance(thing, ss.Store):
        return [thing.fingerprint, thing.num_documents, thing.tokenizer.decode(thing.documents[1])]
    if isinstance(thing, ss.Loader):
        batch, state = as_lists(next(iter(thing))), thing.state_dict()
        return [batch, state | {"history": [entry[:7] for entry in state["history"]]}]  # as far as release 1's goes
    if isinstance(thing, ss.Tokenizer):
        return [thing.fingerprint, thing.special_ids, thing.encode("the café"), thing.token_bytes[:300].tolist()]
    if isinstance(thing, nanochat.NanochatTokenizer):
        return thing.encode(["the café", "x"])
    if hasattr(thing, "take"):
        return [len(thing), as_lists(thing.take([0, -1], epoch=1)), as_lists(thing[1])]
    return [thing.documents, thing.tokens, thing.counts]


@pytest.mark.parametrize("path", sorted(FROZEN.glob("pickles/*.pickle")), ids=lambda path: path.stem)
def test_a_pickle_of_release_1_loads_and_works(path, monkeypatch):
    monkeypatch.chdir(DATA)
    expected = json.loads((FROZEN / "pickles/expected.json").read_text())[path.stem]
    assert observed(pickle.loads(path.read_bytes())) == expected
    assert observed(pickle.loads(pickle.dumps(pickle.loads(path.read_bytes())))) == expected


def test_a_tokenizer_from_an_old_pickle_can_build(tmp_path):
    tokenizer = pickle.loads((FROZEN / "pickles/huggingface tokenizer.pickle").read_bytes())
    assert store_of(tmp_path, ["the café"], tokenizer, eos=False).documents[0].tolist() == tokenizer.encode("the café")


@pytest.fixture
def old_builds(tmp_path, monkeypatch):
    """A copy of the stores that release 1 built, beside their inputs, which get their old modification time."""
    folder = shutil.copytree(FROZEN / "builds", tmp_path / "builds")
    for path in folder.rglob("*.jsonl"):
        os.utime(path, ns=(10**18, 10**18))
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("request_", BUILDS, ids=lambda request: request["output"])
def test_repeating_a_build_or_an_append_of_release_1_does_nothing(old_builds, request_):
    before = contents(old_builds)
    assert ss.build(**request_, progress=False).repeated
    assert contents(old_builds) == before


@pytest.mark.parametrize("request_", [*BUILDS[:4], {"output": "streamed", "tokenizer": "bytes", "append": True}])
def test_repeating_a_build_or_an_append_of_release_2_does_nothing(old_builds, request_):
    """Release 2 ran the same requests on the same inputs, and also appended two generators to `streamed`."""
    shutil.rmtree(request_["output"], ignore_errors=True)
    shutil.copytree(DATA / "release-2/builds" / request_["output"], request_["output"])
    before = contents(old_builds)
    assert ss.build(**{"inputs": iter(["one", "two"])} | request_, progress=False).repeated
    assert contents(old_builds) == before


@pytest.mark.parametrize("append", [False, True])
def test_repeating_a_build_that_release_1_misread_does_nothing_and_says_so(old_builds, append):
    before = contents(old_builds)
    with pytest.warns(ss.ShardstoreWarning, match=r"Version 0\.1\.0 made this build.*test\.jsonl.*--overwrite"):
        assert ss.build("/proc/self/cwd/snapshot", "from-snapshot", "bytes", append=append).repeated
    assert contents(old_builds) == before
    with pytest.raises(ss.BuildError, match="already holds a store"):
        ss.build("/proc/self/cwd/snapshot/train.jsonl", "from-snapshot", "bytes")


@pytest.mark.parametrize("request_", BUILDS, ids=lambda request: request["output"])
def test_a_build_has_the_fingerprints_of_release_1(old_builds, request_):
    ss.build(**request_ | {"output": "again"}, progress=False)
    [today] = json.loads((old_builds / "again/build.json").read_text())["builds"]
    then = json.loads((old_builds / request_["output"] / "build.json").read_text())["builds"]
    assert (today["signature"], today["content"]) in [(record["signature"], record["content"]) for record in then]
