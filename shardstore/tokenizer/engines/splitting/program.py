"""Compile a pre-tokenizer's steps into the program that native/c/matcher.c runs.

`ab|c+` becomes:

    0  FORK a, to 4     Try the first alternative, but only if the next character is an "a".
    1  TAKE a
    2  TAKE b
    3  ACCEPT
    4  TAKE c, 1 or more
    5  ACCEPT
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from shardstore.native.tables import MOST_SETS, MOST_STEPS, Behavior, Operation, SplitSteps
from shardstore.tokenizer.engines.recipe import UnsupportedError, require_that
from shardstore.tokenizer.engines.splitting.tree import (
    Ahead,
    Alternatives,
    Atomic,
    Behind,
    Node,
    OneOf,
    Repeat,
    Sequence,
    may_be_empty,
)
from shardstore.tokenizer.structure import BYTE_OF

CharacterTest = Callable[[str], bool]
_MOST_INSTRUCTIONS = 5000
_NO_LIMIT = 1 << 62


class Step(NamedTuple):
    """One step of a pre-tokenizer. It splits each word of the step before."""

    tree: Node
    behavior: Behavior = Behavior.ISOLATED
    inverts: bool = False  # The behavior applies to what lies between the matches.
    reads_bytes: bool = False  # It comes after ByteLevel, and so sees one character for each byte.


@dataclass
class _Instruction:
    operation: Operation
    sets: int = 0
    least: int = 0
    most: int = 0
    target: int = 0


class _Opening(NamedTuple):
    """What a node demands of the character at which it starts."""

    sets: int
    is_optional: bool  # It may also match at any other character, by taking none.


class _Compiler:
    def __init__(self) -> None:
        self.program: list[_Instruction] = []
        self.set_numbers: dict[str, int] = {}  # by source

    def sets_of(self, characters: OneOf) -> int:
        numbers = {self.set_numbers.setdefault(source, len(self.set_numbers)) for source in characters.sources}
        require_that(max(numbers) < MOST_SETS, f"its split pattern has more than {MOST_SETS} kinds of character")
        return sum(1 << number for number in numbers)

    def opening(self, node: Node) -> _Opening:
        sets = 0
        match node:
            case OneOf():
                return _Opening(self.sets_of(node), is_optional=False)
            case Sequence(parts):
                for opening in map(self.opening, parts):
                    sets |= opening.sets
                    if not opening.is_optional:
                        return _Opening(sets, is_optional=False)
            case Alternatives(parts):
                openings = list(map(self.opening, parts))
                for opening in openings:
                    sets |= opening.sets
                return _Opening(sets, any(opening.is_optional for opening in openings))
            case Repeat(part, least):
                opening = self.opening(part)
                return _Opening(opening.sets, opening.is_optional or least == 0)
            case Atomic(part) | Ahead(part, is_negative=False):
                return self.opening(part)
        return _Opening(sets, is_optional=True)

    def first_sets(self, node: Node) -> int:
        """Return the sets with one of which every match of the node starts, or 0 if it may start anywhere."""
        opening = self.opening(node)
        return 0 if opening.is_optional else opening.sets

    def add(self, operation: Operation, sets: int = 0, least: int = 0, most: int = 0) -> _Instruction:
        require_that(len(self.program) < _MOST_INSTRUCTIONS, "its split pattern is too large")
        self.program.append(_Instruction(operation, sets, least, most))
        return self.program[-1]

    def lead_here(self, *instructions: _Instruction) -> None:
        """Make the instruction that is added next the target of these."""
        for instruction in instructions:
            instruction.target = len(self.program)

    def add_node(self, node: Node) -> None:
        match node:
            case OneOf():
                self.add(Operation.TAKE_FOR_GOOD, self.sets_of(node), 1, 1)
            case Atomic(Repeat(OneOf() as part, least, most, is_lazy=False)):
                self.add(Operation.TAKE_FOR_GOOD, self.sets_of(part), least, most or _NO_LIMIT)
            case Repeat():
                self.add_repeat(node)
            case Sequence(parts):
                for item in parts:
                    self.add_node(item)
            case Alternatives(parts):
                self.add_alternatives(parts)
            case Atomic(inner):
                self.add_inner(Operation.ATOMIC, inner)
            case Ahead(inner, is_negative):
                self.add_inner(Operation.NOT_AHEAD if is_negative else Operation.AHEAD, inner)
            case Behind(part, is_negative):
                self.lead_here(self.add(Operation.NOT_BEHIND if is_negative else Operation.BEHIND, self.sets_of(part)))

    def add_inner(self, operation: Operation, node: Node) -> None:
        outer = self.add(operation)
        self.add_node(node)
        self.add(Operation.ACCEPT)
        self.lead_here(outer)

    def add_alternatives(self, parts: tuple[Node, ...]) -> None:
        exits = []
        for part in parts[:-1]:
            fork = self.add(Operation.FORK, self.first_sets(part))
            self.add_node(part)
            exits.append(self.add(Operation.JUMP))
            self.lead_here(fork)
        self.add_node(parts[-1])
        self.lead_here(*exits)

    def add_optional_round(self, repeat: Repeat) -> _Instruction:
        """Add one more round of the repeat, and return the instruction that leaves the repeat in its place."""
        if repeat.is_lazy:
            fork = self.add(Operation.FORK)
            leave = self.add(Operation.JUMP)
            self.lead_here(fork)
        else:
            leave = self.add(Operation.FORK, self.first_sets(repeat.part))
        self.add_node(repeat.part)
        return leave

    def add_repeat(self, repeat: Repeat) -> None:
        if isinstance(repeat.part, OneOf) and not repeat.is_lazy:
            self.add(Operation.TAKE, self.sets_of(repeat.part), repeat.least, repeat.most or _NO_LIMIT)
            return
        for _ in range(repeat.least):
            self.add_node(repeat.part)
        if repeat.most is not None:
            self.lead_here(*[self.add_optional_round(repeat) for _ in range(repeat.most - repeat.least)])
            return
        start = len(self.program)
        leave = self.add_optional_round(repeat)
        self.add(Operation.JUMP).target = start
        self.lead_here(leave)

    def add_step(self, step: Step) -> tuple[int, ...]:
        """Add the step's instructions, and return the fields of its twin in native/c/splitter.h."""
        is_certain = step.behavior is Behavior.ISOLATED or not may_be_empty(step.tree)
        require_that(is_certain, "its split pattern may match no characters, and doesn't isolate its matches")
        entry = len(self.program)
        self.add_node(step.tree)
        self.add(Operation.ACCEPT)
        for instruction in self.program[entry:]:  # This saves a step at the end of each alternative.
            if (
                instruction.operation is Operation.JUMP
                and self.program[instruction.target].operation is Operation.ACCEPT
            ):
                instruction.operation = Operation.ACCEPT
        return entry, self.first_sets(step.tree), step.behavior, step.inverts, step.reads_bytes


class SplitProgram:
    """A pre-tokenizer's steps, compiled. `compile_class` makes a test of one character with the reference's regexes."""

    def __init__(self, steps: list[Step], compile_class: Callable[[str], CharacterTest]) -> None:
        require_that(len(steps) <= MOST_STEPS, f"its pre-tokenizer has more than {MOST_STEPS} steps")
        compiler = _Compiler()
        self._reads_bytes = any(step.reads_bytes for step in steps)
        self._steps = np.array(list(map(compiler.add_step, steps)), np.uint64)
        self._program = np.array(list(map(astuple, compiler.program)), np.uint64)
        try:
            self._tests = [(1 << number, compile_class(source)) for source, number in compiler.set_numbers.items()]
        except Exception as error:  # `tokenizers` raises no narrower kind.
            raise UnsupportedError(f"a part of its split pattern means nothing by itself ({error})") from None

    def sets_of(self, character: str) -> int:
        """Return a bit for each set that has the character."""
        return sum(bit for bit, matches in self._tests if matches(character))

    def tables(self) -> SplitSteps:
        ascii_sets = np.array([self.sets_of(chr(code)) for code in range(128)], np.uint64)
        byte_sets = np.zeros(256, np.uint64)
        if self._reads_bytes:
            byte_sets[list(BYTE_OF.values())] = list(map(self.sets_of, BYTE_OF))
        return SplitSteps(self._steps, self._program, ascii_sets, byte_sets)
