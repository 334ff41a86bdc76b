"""`WordSplitting`: the parts of a recipe that say how a text is split into words."""

from collections.abc import Callable
from typing import NamedTuple, Self

from shardstore.native.tables import Kind, Pattern, SplitSteps, Splitting
from shardstore.tokenizer.engines.cuts import CutRules, cut_rules_of, plain_kind
from shardstore.tokenizer.engines.splitting.program import SplitProgram


class WordSplitting(NamedTuple):
    kind_of: Callable[[str], Kind]
    cut_rules: CutRules
    splitting: Splitting
    split_steps: SplitSteps = SplitSteps()
    sets_of: Callable[[str], int] | None = None

    @classmethod
    def by_known_pattern(cls, splitting: Splitting, kind_of: Callable[[str], Kind]) -> Self:
        return cls(kind_of, cut_rules_of(splitting), splitting)

    @classmethod
    def by_program(cls, program: SplitProgram) -> Self:
        return cls(plain_kind, CutRules(), Splitting(Pattern.NONE), program.tables(), program.sets_of)
