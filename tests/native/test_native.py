"""The native code on hostile input: against Python's own functions, and with crafted files."""

import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import vocabularies as made

import shardstore as ss
from shardstore import native
from shardstore.native import arrays, extension
from shardstore.texts import Texts
from shardstore.tokenizer.engines.engine import Engine

GOOD, BLANK, INVALID = range(3)


# JSON Lines


def read_natively(lines, path, portable):
    """The line number and the text of each record, or None if any is odd."""
    out = np.empty(len(lines), np.uint8)
    fields = np.frombuffer(extension.read_jsonl(lines, Texts.of(path), out, portable), np.int64).reshape(-1, 8)
    if fields[:, -1].any():
        return None
    return [(number, out[start:stop].tobytes()) for number, start, stop in fields[:, :3].tolist()]


def read_with_python(lines, path):
    """The same. Invalid UTF-8 passes through, as it does in the reader of inputs: `check_texts` is there to find it."""
    records = []
    for number, line in enumerate(lines.split(b"\n")):
        if not line.strip(b" \t\r"):
            continue
        value = json.loads(line.decode(errors="surrogateescape"))
        for name in path:
            value = value[name]
        records.append((number, value.encode(errors="surrogateescape")))
    return records


json_strings = st.lists(st.text() | st.sampled_from(['"', "\\", "\n", "é", "🦊", "long " * 9]), max_size=4).map("".join)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_infinity=False) | json_strings,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from(["text", "meta", ""]), values),
    max_leaves=5,
)
JSON_FRAGMENTS = [*'{}[]",:\\ \t\r\n\0\f-+.0e', "", "\\u", "\\ud83e", "\\udd8a", '"text":"x",', '"meta":1,', "NaN"]


@st.composite
def ordinary_lines(draw):
    """JSON Lines, and the path to the text that each record has."""
    path = draw(st.sampled_from([["text"], ["meta", "text"], ["é"]]))
    lines = ""
    for _ in range(draw(st.integers(1, 3))):
        record = draw(json_strings)
        for name in reversed(path):
            record = {"before": draw(json_values), name: record, "after": draw(json_values)}
        separators = draw(st.sampled_from([(",", ":"), (" , ", "\t: ")]))
        lines += json.dumps(record, ensure_ascii=draw(st.booleans()), separators=separators)
        lines += draw(st.sampled_from(["\n", "\r\n", "\n\n", "\r\n \r\n"]))
    return lines.encode(), path


@pytest.mark.parametrize("portable", [False, True])
@given(ordinary_lines())
@example((b'\n{"meta": {"te\\u0078t": "\\u00E9\\ud83e\\udd8a\\/"}}\r\n\r\n{"meta":{"text":""}}', ["meta", "text"]))
def test_ordinary_records_are_read_as_python_reads_them(portable, lines_and_path):
    assert read_natively(*lines_and_path, portable) == read_with_python(*lines_and_path)


@settings(max_examples=100)
@given(ordinary_lines(), st.randoms(use_true_random=True))
def test_damaged_records_are_read_as_python_reads_them_or_not_at_all(lines_and_path, random):
    lines, path = lines_and_path
    for _ in range(100):
        start = random.randrange(len(lines))
        stop = start + random.randrange(3)
        inserted = random.choice(JSON_FRAGMENTS).encode() if random.random() < 0.8 else random.randbytes(1)
        damaged = lines[:start] + inserted + lines[stop:]
        records = read_natively(damaged, path, portable=False)
        assert records == read_natively(damaged, path, portable=True)
        assert records is None or records == read_with_python(damaged, path)


@pytest.mark.parametrize(
    "line",
    [
        b'{"other": "a"}',
        b'{"text": 1}',
        b'{"text": "a", "text": "b"}',
        b'{"text": "\\ud83e"}',
        b'{"text": "a"} {"text": "b"}',
        b'{"text": "a", "number": ' + b"1" * 5000 + b"}",
        b'{"text": "a", "deep": ' + b"[" * 100_000,
    ],
    ids=["missing", "no string", "repeated", "lone surrogate", "two in a line", "long number", "deep"],
)
def test_unusual_records_are_left_to_python(line):
    assert read_natively(line, ["text"], portable=False) is None


# Checking texts


def native_verdicts(encoded):
    verdicts = np.empty(len(encoded), np.uint8)
    extension.check_texts(Texts.of_bytes(encoded), verdicts)
    return verdicts.tolist()


def python_verdict(encoded):
    try:
        text = encoded.decode()
    except UnicodeDecodeError:
        return INVALID
    return BLANK if not text or text.isspace() else GOOD


utf8_fragments = st.one_of(
    st.binary(max_size=2),
    st.text(max_size=3).map(str.encode),
    st.sampled_from([b" ", b"\x1c", "\u3000".encode(), b"eight or more"]),
)


@given(st.lists(st.lists(utf8_fragments, max_size=5).map(b"".join)))
def test_texts_are_checked_as_python_checks_them(encoded):
    assert native_verdicts(encoded) == list(map(python_verdict, encoded))


def test_every_code_point_is_checked_as_python_checks_it():
    encoded = [chr(code).encode(errors="surrogatepass") for code in range(0x110000)]
    np.testing.assert_array_equal(native_verdicts(encoded), list(map(python_verdict, encoded)))


def test_every_start_of_a_character_is_checked_as_python_checks_it():
    starts = [bytes([first, second]) for first in range(0x80, 0x100) for second in range(0x100)]
    encoded = [start + end for start in starts for end in (b"", b"\x80", b"a", b"\xbf\xbf", b"\x80a")]
    np.testing.assert_array_equal(native_verdicts(encoded), list(map(python_verdict, encoded)))


# Arrays


def with_numpy(function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "IS_COMPILED", False)
        return function(*arguments)


id_types = st.sampled_from([np.uint16, np.int32, np.uint32])
id_lists = st.lists(st.integers(0, 299), max_size=20)


@given(id_types, id_lists, id_lists, id_lists, st.data())
def test_joining_ranges_agrees_with_numpy(dtype, ids, before, after, data):
    places = st.integers(0, len(ids))
    ranges = data.draw(st.lists(st.tuples(places, places).map(sorted)))
    starts, stops = np.array(ranges, np.int64).reshape(-1, 2).T
    arguments = np.array(ids, dtype), starts, stops, before, after
    expected = with_numpy(arrays.join_ranges, *arguments)
    np.testing.assert_array_equal(arrays.join_ranges(*arguments), expected, strict=True)


@given(id_types, id_lists, st.integers(1, 3))
def test_summing_by_id_agrees_with_numpy(dtype, ids, step):
    table = np.linspace(0, 2**31 - 1, 300).astype(np.int32)
    chosen = np.array(ids, dtype)[::step]
    assert arrays.sum_by_id(table, chosen) == with_numpy(arrays.sum_by_id, table, chosen)


@pytest.mark.parametrize(("start", "stop"), [(-1, 2), (2, 1), (0, 5), (5, 5), (0, 2**63 - 1), (-(2**63), 0)])
def test_an_offset_out_of_range_is_refused(start, stop):
    texts = Texts(np.frombuffer(b"text", np.uint8), np.array([start]), np.array([stop]))
    nothing = np.zeros(0, np.uint8)
    with pytest.raises(ValueError, match="offset"):
        extension.check_texts(texts, np.empty(1, np.uint8))
    with pytest.raises(ValueError, match="offset"):
        extension.join_ranges(texts, nothing, nothing, np.empty(min(abs(stop - start), 5), np.uint8))
    with pytest.raises(ValueError, match="offset"):
        extension.read_jsonl(b'{"text": ""}', texts, np.empty(12, np.uint8), False)
    with pytest.raises(ValueError, match="offset"):
        Engine(made.from_file(spec_of("byte level"))).native.encode(texts)


@pytest.mark.parametrize("ids", [np.array([3], np.uint16), np.array([-1], np.int32)])
def test_an_id_outside_the_table_is_refused(ids):
    with pytest.raises(ValueError, match="an id"):
        arrays.sum_by_id(np.ones(3, np.int32), ids)


# Crafted tokenizer.json files

FAMILIES = ["byte level", "byte fallback", "wordpiece", "unigram"]
TOKENS = ["<unk>", "a", "b", "c", "Ġ", "▁", "##a", "##b", "ab", "bc", "abc", "aa", "▁a", "Ġa"]
FALLBACK_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
MERGES = [["a", "b"], ["b", "c"], ["ab", "c"], ["a", "bc"], ["a", "a"], ["▁", "a"], ["Ġ", "a"]]
TEXTS = ["", " ", "abc", "a abc  bca ", "aaaaa", "a<unk>b", "Ab é\tc\n", "▁a▁", "axb", "<s> a <s>", "a" * 1100]


def metaspace(prepend_scheme="always", split=True):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend_scheme, "split": split}


def byte_level(add_prefix_space=False):
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": False}


def numbered(tokens):
    return {spelling: token for token, spelling in enumerate(tokens)}


def added(content, *flags):
    """The library gives an added token its id, whatever the file says."""
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def spec_of(family, tokens=TOKENS, **model_settings):
    """A small tokenizer.json. With the usual tokens, the native engine takes it."""
    if family == "byte level":
        pre_tokenizer = byte_level()
        model = {"type": "BPE", "vocab": numbered(tokens), "merges": MERGES}
    elif family == "byte fallback":
        pre_tokenizer = metaspace()
        model = {"type": "BPE", "vocab": numbered(tokens + FALLBACK_TOKENS), "merges": MERGES, "byte_fallback": True}
    elif family == "wordpiece":
        pre_tokenizer = {"type": "BertPreTokenizer"}
        model = {"type": "WordPiece", "vocab": numbered(tokens), "unk_token": "<unk>"}
        model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    else:
        pre_tokenizer = metaspace()
        model = {"type": "Unigram", "vocab": [[spelling, -1.0] for spelling in tokens], "unk_id": 0}
    return {"pre_tokenizer": pre_tokenizer, "model": model | model_settings}


def ids_or_refusal(encode, *arguments):
    try:
        ids, _ = encode(*arguments)
    except ss.ShardstoreError:
        return "refused"
    return ids.tolist()


def assert_same_as_reference(tokenizer, texts):
    """A mistake that the engine catches itself fails too: the probe warns, and the audit refuses the text."""
    for parse in (False, True):
        engine = Engine(tokenizer, parse=parse)
        for text in texts:
            expected = ids_or_refusal(tokenizer.encode_flat, [text], parse)
            assert ids_or_refusal(engine.encode, [text]) == expected, ascii(text[:100])


def assert_refused_or_exact(spec, texts=TEXTS):
    try:
        tokenizer = made.from_file(spec)
    except ss.ShardstoreError:
        return
    assert_same_as_reference(tokenizer, texts)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_files_that_the_crafted_ones_start_from_run_natively(family):
    tokenizer = made.from_file(spec_of(family))
    assert Engine(tokenizer).native is not None
    assert_same_as_reference(tokenizer, TEXTS)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("extra", ["", " ", "a b", "\0", "a" * 1023, "a" * 1024, "a"], ids=lambda one: ascii(one)[:9])
def test_an_odd_token(family, extra):
    assert_refused_or_exact(spec_of(family, [*TOKENS, extra]))


@pytest.mark.parametrize("family", ["byte level", "byte fallback", "wordpiece"])
@pytest.mark.parametrize("token", [1, 1000, 65_535, 65_536, 2**21 - 2, 2**21, 2**31 - 1, 2**32 - 1])
def test_a_repeated_id_or_a_gap(family, token):
    spec = spec_of(family)
    spec["model"]["vocab"]["ab"] = token
    assert_refused_or_exact(spec)


@pytest.mark.parametrize("score", [0.0, 1.0, -1e14, -1e308, 1e308, 5e-324, float("nan")])
def test_an_odd_score(score):
    spec = spec_of("unigram")
    spec["model"]["vocab"][TOKENS.index("a")][1] = score
    assert_refused_or_exact(spec)


ODD_FILES = {
    "repeated merges": spec_of("byte level", merges=MERGES + MERGES[:1]),
    "merges in reverse": spec_of("byte fallback", merges=MERGES[::-1]),
    "merges as strings": spec_of("byte level", merges=["#version: 0.2", "a b"]),
    "no merges": spec_of("byte fallback", merges=[]),
    "a merge with an empty half": spec_of("byte level", [*TOKENS, ""], merges=[["", "a"], ["a", "b"]]),
    "a merge with a space": spec_of("byte fallback", [*TOKENS, " ", " a"], merges=[[" ", "a"]]),
    "no fallback tokens": spec_of("byte fallback", vocab=numbered(TOKENS)),
    "no tokens for any probe": spec_of("byte level", ["<unk>"], merges=[], unk_token="<unk>"),
    "bpe without its unknown token": spec_of("byte level", unk_token="absent"),
    "wordpiece without its unknown token": spec_of("wordpiece", unk_token="absent"),
    "unigram without an unknown token": spec_of("unigram", unk_id=None),
    "an unknown token that is a letter": spec_of("unigram", ["x", *TOKENS[1:]]),
    "no prefix for continuations": spec_of("wordpiece", continuing_subword_prefix=""),
    "a long word of long tokens": spec_of("wordpiece", [*TOKENS, "a" * 1023], max_input_chars_per_word=2000),
    "only added tokens": spec_of("byte level", [], merges=[]) | {"added_tokens": [added("a")]},
    "a long added token": spec_of("byte level") | {"added_tokens": [added("a" * 2000)]},
    "added twice": spec_of("byte level") | {"added_tokens": [added("<s>", "special"), added("<s>")]},
    "added twice, special later": spec_of("byte level") | {"added_tokens": [added("<s>"), added("<s>", "special")]},
}


@pytest.mark.parametrize("name", ODD_FILES)
def test_an_odd_file(name):
    assert_refused_or_exact(ODD_FILES[name])


def test_added_tokens_that_share_an_id():
    """The library gives "Z" the id of "q". Then "q" replaces "Z", but is still matched as "z"."""
    spec = spec_of("byte level") | {"normalizer": {"type": "Lowercase"}}
    spec["model"]["vocab"]["q"] = len(TOKENS) + 1
    spec["added_tokens"] = [added("Z", "normalized"), added("q", "normalized")]
    assert_refused_or_exact(spec, ["azb", "aqb"])


def test_a_first_character_that_is_moved_behind_one_that_vanishes():
    """NFD swaps the two marks, and the one that then comes first is stripped. So the text gets no space before it."""
    spec = spec_of("byte fallback") | {"pre_tokenizer": metaspace("first")}
    spec["normalizer"] = {"type": "BertNormalizer", "strip_accents": True, "lowercase": False}
    spec["normalizer"] |= {"clean_text": False, "handle_chinese_chars": False}
    assert_refused_or_exact(spec, ["a", "\u302e\u0323a"])


def test_added_tokens_that_strip_the_same_whitespace():
    """The library panics on this text."""
    spec = spec_of("byte level") | {"added_tokens": [added("x", "rstrip"), added("\t", "lstrip")]}
    assert_refused_or_exact(spec, ["x\t\tb"])


spellings = st.sampled_from([*TOKENS, "", " a", "a ", "\t", "A", "é", "\u0301", "<s>", "<0x61>", "##", "ca", "▁▁"])
added_flags = st.sets(st.sampled_from(["single_word", "lstrip", "rstrip", "normalized", "special"]))
scores = st.sampled_from([0.0, -1.0, -2.0, -0.1, -0.2, -1e14]) | st.floats(-20, 0)
normalizers = st.sampled_from(["NFC", "NFKD", "Lowercase", "StripAccents"]).map(lambda name: {"type": name})


@st.composite
def crafted_specs(draw):
    family = draw(st.sampled_from(FAMILIES))
    halves = draw(st.lists(st.tuples(spellings, spellings), max_size=4))
    tokens = TOKENS + [spelling for left, right in halves for spelling in (left, right, left + right)]
    spec = spec_of(family, tokens)
    model = spec["model"]
    if family == "unigram":
        model["vocab"] = [[spelling, draw(scores)] for spelling in tokens]
    if "merges" in model:
        model["merges"] = draw(st.permutations(MERGES + halves))
        model["unk_token"] = draw(st.sampled_from([None, "<unk>", "absent"]))
    if family == "byte level":
        model["ignore_merges"] = draw(st.booleans())
        spec["pre_tokenizer"] = byte_level(draw(st.booleans()))
    elif family != "wordpiece":
        spec["pre_tokenizer"] = metaspace(draw(st.sampled_from(["always", "first", "never"])), draw(st.booleans()))
    spec["normalizer"] = {"type": "Sequence", "normalizers": draw(st.lists(normalizers, max_size=2))}
    contents = draw(st.lists(spellings, max_size=3, unique=True))
    spec["added_tokens"] = [added(content, *draw(added_flags)) for content in contents]
    return spec


@pytest.mark.slow
@settings(max_examples=150)
@given(crafted_specs(), st.lists(st.lists(spellings | st.just(" "), max_size=8).map("".join), max_size=8))
def test_crafted_files(spec, texts):
    assert_refused_or_exact(spec, TEXTS + texts)
