"""Find what the model would write, in the text that a chat template renders.

Few templates say which text is the assistant's, so it is worked out:

1. Use flags to find where the pieces of each message went. If flags change the text, try again with fewer of them.
2. Join the pieces of each message into a *run*, which reaches from the first of them to the last.
3. Widen each reply's run into its *span*: back to its header, and on through its end marker, but never into another
   run. The span is what the model would write.

For example:

    <user>Hi<bot><think>Hm.</think>Hello<end><user>
          ==            ================             the runs
                 ===========================         the reply's span
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from shardstore.chat import notes
from shardstore.chat.flags import Choice, Flagged, Piece, Zone
from shardstore.chat.messages import SCORED_ELSEWHERE, Conversation, Message
from shardstore.chat.turns import Turns, common_start
from shardstore.errors import RecordError

_CHOICES = [  # tried in this order
    Choice(replies=True, others=True, empty_replies=True),
    Choice(replies=True, others=True),
    Choice(replies=True, others=False),
    Choice(replies=False, others=True),
]
_NO_MASK = "no loss mask can be derived from the chat template; describe the turns with --roles"
_NOTES = {
    "text": notes.LEFT_OUT,
    "call": notes.LEFT_OUT,
    "reasoning": notes.REASONING_LEFT_OUT,
    "tool": notes.TOOL_LEFT_OUT,
}


class Span(NamedTuple):
    message: int
    start: int
    stop: int


@dataclass(slots=True)
class _Run:
    message: int
    role: str
    start: int
    stop: int
    ends_in_text: bool  # and not in a call, whose arguments follow
    is_found: bool = True  # else it is a reply with no flag in the text, which lies somewhere before `start`


def _runs(messages: list[Message], pieces: list[Piece], zones: list[Zone], length: int) -> list[_Run]:
    """Join the neighbouring zones of each message into a run. A reply with no zone gets an empty run."""
    runs: list[_Run] = []
    for zone in zones:
        number, kind, _, _ = pieces[zone.piece]
        ends_in_text = kind not in ("call", "argument")
        if runs and runs[-1].message == number:
            runs[-1].stop = zone.stop
            runs[-1].ends_in_text = ends_in_text
        else:
            role = messages[number]["role"] if number >= 0 else ""
            runs.append(_Run(number, role, zone.start, zone.stop, ends_in_text))
    found = {run.message for run in runs}
    for number, message in enumerate(messages):
        if message["role"] == "assistant" and number not in found:
            at = next((i for i, run in enumerate(runs) if run.message > number), len(runs))
            place = runs[at].start if at < len(runs) else length
            runs.insert(at, _Run(number, "assistant", place, place, ends_in_text=False, is_found=False))
    return runs


class _Widening:
    """One pass over the runs of a text, which widens each reply's run into its span."""

    def __init__(self, turns: Turns, messages: list[Message], text: str, runs: list[_Run]) -> None:
        self.turns = turns
        self.messages = messages
        self.text = text
        self.runs = runs
        self.placed = {-1, *(run.message for run in runs)}  # the messages that have a run; -1 is the text's start
        self.previous = _Run(-1, "", 0, 0, ends_in_text=True)
        self.done = 0  # where the last span or run ended

    def _after_header(self, run: _Run) -> int | None:
        """Return where a reply starts, after its header and any prefill, or None if no header stands before it."""
        # A message with no run, such as a blank one, may lie between. Then the last header is this reply's.
        is_adjacent = run.message - 1 in self.placed
        search = self.text.find if is_adjacent or not run.is_found else self.text.rfind
        previous_role = self.previous.role if is_adjacent else self.messages[run.message - 1]["role"]
        openings = [self.turns.after_user, self.turns.after_tool]
        for header, prefill in reversed(openings) if previous_role in ("tool", "ipython") else openings:
            if header and (at := search(header, self.previous.stop, run.start)) >= 0:
                start = at + len(header)
                if "<think>" in prefill and self.text.startswith("</think>", start):  # the prompt for not thinking
                    start += len("</think>")
                elif prefill:
                    start += len(common_start(prefill, self.text[start : min(start + len(prefill), run.start)]))
                return max(start, self.done)
        return None

    def _start_without_header(self, run: _Run) -> int:
        if self.previous.role == "assistant" and run.message - 1 in self.placed:  # Gemma 4 goes on in the same turn.
            return self.done
        gap = self.text[self.done : run.start].rstrip()
        return self.done + len(gap) - len("<think>") if gap.endswith("<think>") else run.start

    def _span(self, run: _Run, following: _Run | None) -> Span | None:
        """Return a reply's span, or None if the template has left the reply out. Raise if its end can't be found."""
        start = self._after_header(run)
        if not run.is_found:
            if not self.turns.is_unmistakable:
                raise RecordError(_NO_MASK)
            if start is None:  # The template has left it out.
                return None
            run.start = run.stop = start
        if start is None:
            start = self._start_without_header(run)

        if end := self.turns.end.search(self.text, run.stop, following.start if following else len(self.text)):
            run.stop = end.start()
            return Span(run.message, start, end.end())
        if following is None and not self.turns.has_end_marker:
            return Span(run.message, start, len(self.text))
        if run.ends_in_text or (following and following.role == "assistant"):
            return Span(run.message, start, run.stop)
        raise RecordError(_NO_MASK)

    def spans(self) -> list[Span]:
        spans = []
        for run, following in zip(self.runs, [*self.runs[1:], None]):
            if run.role != "assistant":
                self.previous = run
                self.done = run.stop
            elif span := self._span(run, following):
                spans.append(span)
                self.previous = run
                self.done = span.stop
        return spans


def _left_out(flagged: Flagged, zones: list[Zone], spans: list[Span], text: str) -> list[notes.Note]:
    """Return a note for each piece that the template left out.

    A piece without flags is looked for by its text. If it belongs to a reply, it must lie within that reply's span.
    """
    shown = {zone.piece for zone in zones}
    missing = []
    for number, piece in enumerate(flagged.pieces):
        if number in shown or not piece.text or piece.kind not in _NOTES:
            continue
        if piece.kind == "reasoning" and SCORED_ELSEWHERE in flagged.conversation.messages[piece.message]:
            continue
        if not piece.is_flagged:
            reply_texts = [text[start:stop] for message, start, stop in spans if message == piece.message]
            if any(piece.text in part for part in reply_texts or [text]):
                continue
        missing.append(_NOTES[piece.kind])
    return missing


class ReplyFinder:
    def __init__(self, render: Callable[[Conversation], str], turns: Turns, shows_calls: bool) -> None:
        self.render = render
        self.turns = turns
        self.shows_calls = shows_calls

    def _zones(self, flagged: Flagged, text: str) -> list[Zone] | None:
        try:
            return flagged.zones(self.render(flagged.conversation), text)
        except RecordError:
            return None

    def find(self, conversation: Conversation, text: str) -> tuple[list[Span], list[notes.Note]]:
        """Return the spans of the replies in the rendered `text`, and a note for each piece that was left out."""
        for choice in _CHOICES:
            flagged = Flagged(conversation, choice, self.turns.end, self.shows_calls)
            zones = self._zones(flagged, text)
            if zones is not None:
                runs = _runs(conversation.messages, flagged.pieces, zones, len(text))
                spans = _Widening(self.turns, conversation.messages, text, runs).spans()
                return spans, _left_out(flagged, zones, spans, text)
        raise RecordError(_NO_MASK)
