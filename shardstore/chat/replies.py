"""Find the assistant's replies in the text that a chat template renders.

Few templates say which text is the assistant's. So a conversation is rendered a second time with invisible flags around
each message, and the flags show where it went. They count only if removing them gives the first rendering. A reply runs
from the header that prompts for it to its end marker, which takes in its reasoning and its tool calls; and it never
reaches into another message.
"""

import re
from collections.abc import Callable, Iterable

from shardstore.chat.messages import Message
from shardstore.errors import RecordError

# Unicode sets these noncharacters aside for a program's internal use.
REPLY, OTHER = "\ufdd0", "\ufdd1"
_FLAGS = re.compile(f"[{REPLY}{OTHER}]")
Span = tuple[int, int]


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)")


def unflag(flagged: str) -> tuple[str, list[tuple[str, int]]]:
    """The text without its flags, and each flag with its place in that text."""
    flags = [(match[0], match.start() - i) for i, match in enumerate(_FLAGS.finditer(flagged))]
    return _FLAGS.sub("", flagged), flags


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    return next((i for i, (a, b) in enumerate(zip(one, other)) if a != b), min(len(one), len(other)))


def _flagged(message: Message, replies: bool) -> Message:
    """Flags go inside the message's outer whitespace, which a template may trim."""
    text, is_reply = message["content"], message["role"] == "assistant"
    if not isinstance(text, str) or not (replies if is_reply else text.strip()):
        return message
    flag, core, start = REPLY if is_reply else OTHER, text.strip(), len(text) - len(text.lstrip())
    return message | {"content": text[:start] + flag + core + flag + text[start + len(core) :]}


class ReplyFinder:
    def __init__(self, render: Callable[..., str], added: re.Pattern[str]) -> None:
        """Learn the header and the end markers from a probe. `added` matches the tokenizer's added tokens."""
        self.render = render
        probe = [{"role": role, "content": f"Probe{i}"} for i, role in enumerate(["user", "assistant"] * 2)]
        parts = re.split(r"Probe\d", render(probe))
        if len(parts) != 5:
            raise RecordError("no loss mask can be derived, because it doesn't show each message once and as it is")
        _, before, between, _, last = parts
        closing, prompt = (render(probe[:1], prompt).rpartition("Probe0")[2] for prompt in (False, True))
        # A prompt may part from a past reply within a tag, as <think> does from </think>.
        header = re.sub("<[^<>]*$", "", before[_shared(before, closing) : _shared(before, prompt)])
        self.header = header or before * bool(added.search(before))
        # The last reply may end otherwise than the earlier ones. What follows only those starts the user's turn.
        tokens = [match[0] for text in (last, between) if added.search(last) and (match := added.search(text))]
        self.markers = tokens or [last.strip() or last] * bool(last)
        self.marker = any_of(self.markers)
        self.unmistakable = bool(tokens and added.search(self.header))

    def _zones(self, messages: list[Message], text: str, replies: bool) -> list[tuple[str, int, int]] | None:
        """(flag, start, stop) of each flagged message's text, if the flags changed nothing else."""
        try:
            again, flags = unflag(self.render([_flagged(message, replies) for message in messages]))
        except RecordError:
            return None
        if again != text or [flag for flag, _ in flags[::2]] != [flag for flag, _ in flags[1::2]]:
            return None
        return [(flag, start, stop) for (flag, start), (_, stop) in zip(flags[::2], flags[1::2])]

    def _around_flags(self, zones: list[tuple[str, int, int]], text: str) -> list[Span]:
        spans, done = [], 0
        for (flag, start, stop), limit in zip(zones, [start for _, start, _ in zones[1:]] + [len(text)]):
            if flag == REPLY:
                if self.header and (at := text.find(self.header, done, start)) >= 0:
                    start = at + len(self.header)
                match = self.marker.search(text, stop, limit)
                spans.append((start, stop := match.end() if match else stop))
            done = stop
        return spans

    def _between_markers(self, zones: list[tuple[str, int, int]], text: str) -> list[Span]:
        """For templates that rewrite a reply: from each header to the next end marker, between the other messages."""
        spans = []
        for done, limit in zip([0] + [stop for _, _, stop in zones], [start for _, start, _ in zones] + [len(text)]):
            while (at := text.find(self.header, done, limit)) >= 0:
                if not (match := self.marker.search(text, at + len(self.header), limit)):
                    return []
                spans.append((at + len(self.header), done := match.end()))
        return spans

    def find(self, messages: list[Message], text: str) -> tuple[list[Span], int]:
        """The span of each reply in `text`, and how many of the other messages the template left out."""
        replies = sum(message["role"] == "assistant" for message in messages)
        zones = self._zones(messages, text, replies=True)
        spans = self._around_flags(zones or [], text)
        if len(spans) != replies and self.unmistakable:
            zones = self._zones(messages, text, replies=False)
            spans = [] if zones is None else self._between_markers(zones, text)
        if len(spans) != replies:
            raise RecordError("no loss mask can be derived from the chat template; describe the turns with --roles")
        others = sum(_flagged(message, replies=False) is not message for message in messages)
        return spans, max(others - sum(flag == OTHER for flag, _, _ in zones or []), 0)
