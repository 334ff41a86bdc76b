"""Text that spells a special token is counted, or parsed with no marker doubled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.small_model import built, model_folder

import shardstore as ss
from shardstore.texts import Texts
from shardstore.tokenizer import spelled
from shardstore.tokenizer.structure import PATTERNS

SPELLINGS = ("<s>", "</s>", "<|endoftext|>", "<|endofturn|>", "[SEP]", "\u2581\u2581")
PIECES = st.sampled_from([*SPELLINGS, "<", "s>", "<|endof", "text|>", "[", "\u2581", "a", "é"])
PAIR = {"prompt_field": "a", "completion_field": "b"}
PREFERENCE = {"prompt_field": "a", "chosen_field": "b", "rejected_field": "c"}


@given(st.lists(st.lists(PIECES, max_size=6).map("".join), max_size=8), st.sampled_from([3, 1 << 20]))
def test_the_quick_search_finds_what_a_loop_finds(texts, step):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spelled, "_STEP", step)
        found = spelled.SpecialSpellings(SPELLINGS).found_in(Texts.of(texts)[::2])
    assert found.tolist() == [any(spelling in text for spelling in SPELLINGS) for text in texts[::2]]


@pytest.mark.parametrize("options", [{"text_field": "b"}, {"text_field": "b", "sentences": True}, PAIR, PREFERENCE])
def test_spelled_tokens_are_counted(tmp_path, options):
    records = [{"a": "Q ", "b": answer, "c": "No"} for answer in ("Yes<|stop|></s>", "<span>", "<s>")]
    result = built(tmp_path, records, **options)
    assert result.counts == {"documents that spell a special token": 2}
    assert "--special-text parse" in result.warnings


@pytest.mark.parametrize("sentences", [False, True])
def test_parsed_markers_are_not_doubled(tmp_path, sentences):
    texts = ["<s><|go|>a</s>", "<s><|go|>a", "<|go|>a</s>", "<|go|>a", "<s><|go|>a</s>\n"]
    result = built(tmp_path, texts, special_text="parse", bos=True, sentences=sentences)
    assert result.texts == ["<s><|go|>a</s>"] * 5
    assert result.specials == [["<s>", "<|go|>", "</s>"]] * 5
    assert (result.counts, result.warnings) == ({"documents that had their BOS or EOS already": 4}, "")


def test_a_document_may_be_just_a_marker(tmp_path):
    assert built(tmp_path, ["</s>", "<s>"], special_text="parse", bos=True).texts == ["<s></s>"] * 2
    assert built(tmp_path, ["</s>"], special_text="parse", bos_token="</s>").texts == ["</s></s>"]


def test_pairs_can_be_parsed_too(tmp_path):
    records = [{"a": "<s>Q<|go|>", "b": "Yes</s>", "c": "No"}]
    pair = built(tmp_path, records, special_text="parse", bos=True, pair_separator="", **PAIR)
    assert (pair.specials, pair.scored) == ([["<s>", "<|go|>", "</s>"]], ["Yes</s>"])
    assert built(tmp_path, records, special_text="parse", **PREFERENCE).texts == ["<s>Q<|go|>Yes</s><s>Q<|go|>No</s>"]


def test_a_writer_warns_too(tmp_path):
    model = model_folder(tmp_path / "model")
    with pytest.warns(ss.ShardstoreWarning, match="spell a special"), ss.Writer(tmp_path / "out", model) as writer:
        writer.add_texts(["a</s>"])


def test_mistrals_wrong_pattern_is_named(tmp_path):
    with pytest.warns(ss.ShardstoreWarning, match="fix_mistral_regex"):
        ss.load_tokenizer(model_folder(tmp_path, pattern=PATTERNS["gpt4"], model_type="mistral3"))
    ss.load_tokenizer(model_folder(tmp_path, pattern=PATTERNS["tekken"], model_type="mistral3"))
    ss.load_tokenizer(model_folder(tmp_path, pattern=PATTERNS["gpt4"], model_type="llama"))
