"""Read a tokenizer that was converted from SentencePiece, and writes U+2581 for a space.

Converters have spelled the same few rules about spaces in many ways, some as normalizers and some as pre-tokenizers.
`_Spaces` reads them all. The engine keeps a space as a space, and also turns a U+2581 in the text into one. Where a
step tells those two apart, a text that has a U+2581 is left to the reference.
"""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
from tokenizers import pre_tokenizers

from shardstore.native.tables import NO_ID, Added, Algorithm, Prefix, SpaceRule, WordModel
from shardstore.ranges import offsets_of
from shardstore.texts import Texts
from shardstore.tokenizer.engines.cuts import BEFORE_SPACES, CutRules, apart_from, plain_kind
from shardstore.tokenizer.engines.from_huggingface.parts import Parts, character_normalizer, settings_of
from shardstore.tokenizer.engines.kept_model import kept_model
from shardstore.tokenizer.engines.oracle import Oracle
from shardstore.tokenizer.engines.recipe import AddedTokens, Recipe, require_that, with_plain_spaces
from shardstore.tokenizer.spellings import Spellings
from shardstore.tokenizer.structure import FALLBACK_TOKEN, SPACE_MARK, Spec

_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_PREPEND = {"type": "Prepend", "prepend": SPACE_MARK}
_COLLAPSE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
_COLLAPSE_AND_MARK = _COLLAPSE | {"content": SPACE_MARK}
_STRIP_RIGHT = {"type": "Strip", "strip_left": False, "strip_right": True}
_SPLIT_AT_WHITESPACE = {"type": "WhitespaceSplit"}
_PREFIXES = {"never": Prefix.NEVER, "always": Prefix.IF_MISSING, "first": Prefix.IF_MISSING_AT_START}
_UNKNOWN_PENALTY = 10
_FIRST_OF_EACH_SIZE = [0x80, 0x800, 0x10000]  # the code points from which UTF-8 takes 2, 3 and 4 bytes
_WHITESPACE = re.compile(r"[^\S ]")


def _take_last(steps: list[Spec], step: Spec) -> bool:
    """Remove the last step if it is this one, and return whether it was."""
    if steps and steps[-1] == step:
        steps.pop()
        return True
    return False


class _Spaces:
    """The rules that a tokenizer's steps apply to spaces.

    The normalizers must come in this order, and each may be missing:

    `character_steps`, strip at the right, collapse spaces, put a U+2581 first, turn spaces into U+2581
    """

    def __init__(self, parts: Parts) -> None:
        self.character_steps = steps = parts.normalizers.copy()
        self.is_marked_early = _take_last(steps, _MARK_SPACES)
        prepends = _take_last(steps, _PREPEND)
        collapse_marks = _take_last(steps, _COLLAPSE_AND_MARK)
        collapses = collapse_marks or _take_last(steps, _COLLAPSE)
        strips = _take_last(steps, _STRIP_RIGHT)
        self.normalizer = SpaceRule(collapses, strip_right=strips, prefix=Prefix.ALWAYS if prepends else Prefix.NEVER)

        self.splitter = SpaceRule()
        self.splits_words = False
        self.drops_whitespace = False
        if self.is_marked_early:  # Gemma then splits at spaces, of which none is left
            splits = [step for step in parts.pre_tokenizers if step["type"] == "Split" and not step["invert"]]
            are_at_spaces = (split["pattern"] == {"String": " "} for split in splits)
            has_no_effect = splits == parts.pre_tokenizers and all(are_at_spaces)
            require_that(has_no_effect, "its pre-tokenizer is not a known one")
        else:
            self._read_metaspace(parts.pre_tokenizers, has_early_marks=prepends or collapse_marks)

    def _read_metaspace(self, steps: list[Spec], has_early_marks: bool) -> None:
        *before, last = steps or [{"type": None}]
        is_metaspace = last["type"] == "Metaspace" and last["replacement"] == SPACE_MARK
        require_that(is_metaspace and before in ([], [_SPLIT_AT_WHITESPACE]), "its pre-tokenizer is not a known one")
        prefix = _PREFIXES[last["prepend_scheme"]]
        self.drops_whitespace = bool(before)
        self.splits_words = self.drops_whitespace or last["split"]
        if self.drops_whitespace:  # to split at whitespace and put a space before each word is to collapse and strip
            require_that(prefix == Prefix.IF_MISSING and not has_early_marks, "only some words get a space")
            self.splitter = SpaceRule(collapse=True, strip_left=True, strip_right=True, prefix=prefix)
        else:
            self.splitter = SpaceRule(prefix=prefix)

    @property
    def tells_marks_from_spaces(self) -> bool:
        return self.normalizer.collapse or self.normalizer.strip_right or self.drops_whitespace


def _normalizer(spaces: _Spaces) -> Callable[[str], str | None]:
    """Return a function that normalizes a cluster of characters, or gives None to leave its text to the reference."""
    normalize_characters = character_normalizer(spaces.character_steps) or str
    split = pre_tokenizers.WhitespaceSplit().pre_tokenize_str

    def normalize(cluster: str) -> str | None:
        # "At the start" goes by places in the original text, so the first character must not vanish or be moved.
        if spaces.splitter.prefix == Prefix.IF_MISSING_AT_START:
            may_move = len(cluster) > 1 and unicodedata.combining(unicodedata.normalize("NFKD", cluster[0])[0])
            if may_move or not normalize_characters(cluster[0]):
                return None
        normalized = normalize_characters(cluster)
        if spaces.tells_marks_from_spaces and SPACE_MARK in normalized:
            return None
        if spaces.drops_whitespace:  # Python's whitespace takes in a few characters more than the reference's
            normalized = _WHITESPACE.sub(lambda match: match[0] if split(match[0]) else " ", normalized)
        elif spaces.normalizer.strip_right and _WHITESPACE.search(normalized):
            return None
        return normalized.replace(SPACE_MARK, " ")

    return normalize


def _normalized_tokens(parts: Parts, spaces: _Spaces) -> AddedTokens:
    """Return the added tokens that are matched after normalizing.

    By then the engine has turned whitespace into spaces, which the reference does only later.
    """
    tokens: AddedTokens = {}
    for spelling, (token, flags) in parts.added_tokens(normalized=True).items():
        has_space = SPACE_MARK in spelling or any(map(str.isspace, spelling))
        require_that(spaces.is_marked_early or not has_space, "an added token holds a space")
        depends_on_place = spaces.character_steps and spaces.splitter.prefix == Prefix.IF_MISSING_AT_START
        if flags & (Added.STRIPS_LEFT | Added.STRIPS_RIGHT) or depends_on_place:
            flags |= Added.NEEDS_REFERENCE
        tokens[with_plain_spaces(spelling)] = token, flags
    return tokens


def _in_utf8(spellings: Spellings) -> Texts:
    """Return the tokens in UTF-8, with each changed as by `with_plain_spaces`, but all at once."""
    codes = np.where(spellings.codes == ord(SPACE_MARK), np.uint32(ord(" ")), spellings.codes)
    offsets = offsets_of(1 + np.searchsorted(_FIRST_OF_EACH_SIZE, codes, "right"))
    data = np.frombuffer(codes.tobytes().decode("utf-32-le").encode(), np.uint8)
    starts, stops = offsets[spellings.starts], offsets[spellings.stops]
    has_real_space = spellings.containing(spellings.codes == ord(" "))
    return Texts(data, starts, np.where(has_real_space, starts, stops))


def _bpe(parts: Parts) -> WordModel:
    vocab = parts.tokenizer.vocab
    require_that(parts.model.byte_fallback and not parts.model.ignore_merges, "it is BPE without byte fallback")
    require_that(SPACE_MARK in vocab, "a space is no token")
    halves = parts.merge_halves()
    require_that("" not in vocab, "a token is empty")
    require_that(not FALLBACK_TOKEN.search("\n".join(parts.tokenizer.merges)), "a merge takes in a fallback byte")
    fallback_ids = np.array([vocab.get(f"<0x{byte:02X}>", NO_ID) for byte in range(256)], np.uint32)
    tokens = parts.by_id(_in_utf8(Spellings.of(vocab)))
    last_of_left = halves.codes[halves.stops[::2] - 1]
    first_of_right = halves.codes[halves.starts[1::2]]
    cut_rules = apart_from(last_of_left, first_of_right).to_bytes()
    return WordModel(Algorithm.CHARACTER_BPE, tokens, fallback_ids, cut_rules=cut_rules, merges=_in_utf8(halves))


def _unigram(parts: Parts) -> WordModel:
    """Return the model, which allows no cuts of its own: its sums are rounded differently if they start again."""
    # The reference reads many scores one bit off, and that bit decides ties. So take its scores, not the file's.
    settings = settings_of(parts.tokenizer.reference(parse=False).model) or {}
    spellings = [spelling for spelling, _ in settings["vocab"]]
    scores = np.array([score for _, score in settings["vocab"]], np.float64)
    unknown_id = settings["unk_id"]
    require_that(unknown_id is not None and not settings["byte_fallback"], "it has no plain unknown token")
    # The reference looks a run of unknown characters up again, which under these conditions finds nothing.
    require_that(((scores <= 0) & (scores > -1e15)).all(), "its scores are not log-probabilities")
    holders = sum(spellings[unknown_id] in spelling for spelling in spellings)
    require_that(holders == 1, "a token holds the unknown token")
    vocabulary = _in_utf8(Spellings.of(spellings))
    unknown_score = float(scores.min()) - _UNKNOWN_PENALTY
    return WordModel(Algorithm.UNIGRAM, vocabulary, unknown_id=unknown_id, scores=scores, unknown_score=unknown_score)


def read(parts: Parts) -> Recipe:
    require_that(parts.algorithm in ("BPE", "Unigram"), f"its model is {parts.algorithm}")
    spaces = _Spaces(parts)
    read_model = _bpe if parts.algorithm == "BPE" else _unigram
    return Recipe(
        oracle=Oracle(plain_kind, _normalizer(spaces), looks_at_neighbours=bool(spaces.character_steps)),
        raw_tokens=parts.added_tokens(normalized=False),
        normalizer_spaces=spaces.normalizer,
        normalized_tokens=_normalized_tokens(parts, spaces),
        splitter_spaces=spaces.splitter,
        cut_rules=BEFORE_SPACES if spaces.splits_words else CutRules(),
        model=kept_model(parts.tokenizer) or read_model(parts),
    )
