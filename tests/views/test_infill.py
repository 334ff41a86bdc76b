"""Fill-in-the-middle moves text, and loses none but the end of a suffix."""

import pickle
import re

import numpy as np
import pytest
from support import vocabularies as made
from support.helpers import SCRIPTS, real_texts, store_of

import shardstore as ss

FIELDS = ("input_ids", "targets", "labels", "attention_mask", "position_ids", "segment_ids")
SENTINELS = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]
PSM = re.compile(b"<fim_prefix>(.*)<fim_suffix>(.*)<fim_middle>(.*)</s>", re.DOTALL)
TEXTS = [text for text in real_texts(150, 100) if len(text) > 20] + [
    f"{n} {script}" for n in range(8) for script in SCRIPTS
]


def tokenizer_with(sentinels, kind="bytes"):
    tokenizer = made.byte_level("<s>", "</s>") if kind == "bytes" else made.byte_fallback()
    tokenizer.add_tokens(sentinels)  # They aren't special, as in Qwen's.
    return tokenizer


@pytest.fixture(scope="module", params=["bytes", "sentencepiece"])
def code(request, tmp_path_factory):
    tokenizer = made.byte_level("<s>", "</s>") if request.param == "bytes" else made.byte_fallback()
    tokenizer.add_special_tokens(SENTINELS)
    return store_of(tmp_path_factory.mktemp("code"), TEXTS, tokenizer, bos=request.param != "bytes")


def segments_of(view, epoch=0):
    """The bytes of each segment of each row."""
    tokenizer = view.backing_stores()[0].tokenizer
    special = {token: spelling.encode() for spelling, token in tokenizer.special_tokens.items()}
    rows = view.take(range(len(view)), epoch)
    return [
        b"".join(special.get(token) or tokenizer.piece(token) for token in ids[segments == number].tolist())
        for ids, segments in zip(rows["input_ids"], rows["segment_ids"])
        for number in range(1, segments.max() + 1)
    ]


@pytest.mark.parametrize("kind", [ss.Chunks, ss.Packed])
@pytest.mark.parametrize("spm_rate", [0, 1])
def test_the_parts_make_the_text_again(code, kind, spm_rate):
    plain = kind(code, 96, fields=FIELDS)
    pairs = list(zip(segments_of(plain), segments_of(ss.Infill(plain, 1, spm_rate=spm_rate)), strict=True))
    changed = [(before, after) for before, after in pairs if before != after]
    assert len(changed) > 0.5 * len(pairs)
    for before, after in changed:
        assert before.startswith(b"<s>") == after.startswith(b"<s>")
        prefix, suffix, middle = PSM.fullmatch(after.removeprefix(b"<s>")).groups()
        assert before.removeprefix(b"<s>").startswith(prefix + middle + suffix)
        suffix.decode()  # It starts and ends between characters.
        assert not (spm_rate and prefix)


def test_with_room_nothing_is_lost_and_each_part_is_tokenized_alone(tmp_path):
    store = store_of(tmp_path, TEXTS, tokenizer_with(SENTINELS))
    tokenizer = store.tokenizer
    rows = ss.Infill(ss.Padded(store, 400), 1, spm_rate=0).take(range(len(TEXTS)))
    starts = []
    for ids, targets, text in zip(rows["input_ids"], rows["targets"], TEXTS):
        ids = ids[: (targets >= 0).sum() + 1].tolist()
        prefix, suffix, middle = (part.decode() for part in PSM.fullmatch(tokenizer.decode(ids).encode()).groups())
        assert prefix + middle + suffix == text
        parts = [SENTINELS[0], prefix, SENTINELS[1], suffix, SENTINELS[2], middle]
        assert ids[:-1] == [token for part in parts for token in tokenizer.encode(part)]
        starts.append(len(prefix) / len(text))
    assert np.mean(starts) == pytest.approx(1 / 3, abs=0.05)  # the smaller of two uniform draws


@pytest.mark.parametrize("options", [{}, {"start_with_bos": True}, {"cross_documents": False}, None])
def test_all_fields_stay_right(code, options):
    plain = ss.Packed(code, 64, fields=FIELDS) if options is None else ss.Chunks(code, 64, fields=FIELDS, **options)
    before, untouched, rows = (view.take(range(len(view))) for view in (plain, ss.Infill(plain, 0), ss.Infill(plain)))
    for field in FIELDS:
        assert (untouched[field] == before[field]).all(), field
    is_real, is_first = rows["segment_ids"] > 0, np.diff(rows["segment_ids"], prepend=-1) != 0
    assert (rows["attention_mask"] == is_real).all()
    assert ((rows["position_ids"] == 0) == is_first).all()
    inner = is_real & (rows["position_ids"] > 1)
    assert (rows["labels"][inner] == rows["input_ids"][inner]).all()
    assert (rows["labels"][~is_real] < 0).all()
    assert (rows["targets"][:, :-1] == rows["labels"][:, 1:])[is_real[:, 1:]].all()
    assert ((rows["labels"] < 0) & is_real).sum() == ((before["labels"] < 0) & (before["segment_ids"] > 0)).sum()


def test_the_rates_hold_and_muted_text_stays_plain(code):
    segments = segments_of(ss.Infill(ss.Padded(code, 500, fields=FIELDS)), epoch=1)
    assert np.mean([b"<fim_middle>" in text for text in segments]) == pytest.approx(0.5, abs=0.1)
    assert np.mean([b"<fim_prefix><fim_suffix>" in text for text in segments]) == pytest.approx(0.25, abs=0.1)
    muted = ss.Packed(code.mute(range(len(TEXTS))), 64, fields=FIELDS)
    assert segments_of(ss.Infill(muted, 1)) == segments_of(muted)


def test_draws_follow_the_seed_the_epoch_and_the_row(code):
    sources = {"a": ss.Chunks(code, 48), "b": ss.Packed(code, 48)}
    view = ss.Infill(ss.Mixture(sources, [2, 3], source_ids=True))
    loader = ss.Loader(view, 6, numpy=True)
    next(iter(loader))
    resumed = ss.Loader(pickle.loads(pickle.dumps(view)), 2, numpy=True, background=False)
    resumed.load_state_dict(loader.state_dict())
    step = next(resumed.steps(6))
    batch = next(iter(loader))
    for field in view.fields:
        assert (np.concatenate([part[field] for part in step.batches]) == batch[field]).all()
    assert step.scored_tokens == (batch["targets"] >= 0).sum()
    plain = ss.Packed(code, 64, fields=FIELDS)
    others = segments_of(ss.Infill(plain), epoch=1), segments_of(ss.Infill(plain, seed=1))
    assert segments_of(ss.Infill(plain)) not in others
    with pytest.raises(ss.StateError, match="infill"):
        ss.Loader(ss.Infill(view.parent, 0.9), 6, numpy=True).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("sentinels", "pattern"),
    [
        (["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"], "0.*1.*2.*</s>"),
        (["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"], "0.*1.*2.*</s>"),
        (["▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"], "0.*1.*2.*3</s>"),
        (["[SUFFIX]", "[PREFIX]", "[MIDDLE]"], "0[^2]*1[^2]*</s>"),
    ],
)
def test_each_family_is_found(tmp_path, sentinels, pattern):
    store = store_of(tmp_path, ["some plain words"], tokenizer_with(sentinels))
    row = ss.Infill(ss.Padded(store, 40, fields=FIELDS), 1)[0]
    numbers = {store.tokenizer.id_of(spelling): str(number) for number, spelling in enumerate(sentinels)}
    ids = row["input_ids"][row["attention_mask"] > 0].tolist()
    assert re.fullmatch(pattern, "".join(numbers.get(token) or store.tokenizer.decode([token]) for token in ids))


def test_other_sentinels_must_be_named(tmp_path):
    view = ss.Padded(store_of(tmp_path, ["some plain words"], tokenizer_with(["<a>", "<b>", "<c>"])), 40)
    with pytest.raises(ss.OptionError, match="sentinels="):
        ss.Infill(view)
    assert ss.Infill(view, 1, sentinels=["<a>", "<b>", "<c>"])[0]["input_ids"][0] == view.store.tokenizer.id_of("<a>")


def test_with_fewer_fields_it_scores_what_its_parent_would(code):
    plain = ss.Chunks(code, 32, fields=FIELDS, start_with_bos=True)
    ours, theirs = (view.with_fields(["input_ids", "labels"]).take(range(20)) for view in (ss.Infill(plain, 0), plain))
    assert np.array_equal(ours["labels"], theirs["labels"])
