"""The notes that a build counts, and warns of, when a conversation isn't stored just as it stands."""

from typing import NamedTuple


class Note(NamedTuple):
    cause: str  # the label under which the summary counts it
    warning: str


_LOOK = "Look at a document with `shardstore show`."
LEFT_OUT = Note(
    "messages or tool calls that the layout leaves out",
    f"The chat template or role spec has no place for some messages or tool calls, so they aren't stored. "
    f"{_LOOK} To keep them, give another --chat-template.",
)
REASONING_LEFT_OUT = Note(
    "reasoning that the layout leaves out",
    "The chat template or role spec leaves out the reasoning of some replies. Many templates keep only that of the "
    "last turn: to train on it all, save each turn as a conversation, or give another --chat-template.",
)
TOOL_LEFT_OUT = Note(
    "tool definitions that the layout leaves out",
    "The chat template or role spec has no place for tool definitions, so the model won't see which tools there are. "
    "To keep them, give another --chat-template.",
)
ODD_ARGUMENTS = Note(
    "tool calls whose arguments are no JSON object",
    f"The arguments of some tool calls are no JSON object, so the template got them as they are. {_LOOK}",
)
NO_USER = Note(
    "conversations with no user turn",
    "Some conversations have no user turn. If the prompt is in another field, give --prompt-field with "
    "--completion-field, or with --chosen-field and --rejected-field.",
)
INPUT_LEFT_OUT = Note(
    "records whose `input` is left out",
    "Some records have an `input` beside their instruction, which isn't stored. To join the two, give --input-field "
    "input; to leave it out, --input-field ''.",
)


TWO_PROMPTS = Note(
    "answers that have another prompt within them",
    "Some answers start with a user's message that isn't the one in --prompt-field, so both are stored. If the answers "
    "are whole conversations, leave --prompt-field out.",
)
SYSTEM_LEFT_OUT = Note(
    "records whose `system` is left out",
    "Some records have a `system` field, which plain texts have no place for. To store it, give --as-chat; to leave it "
    "out, --system-field ''.",
)
HISTORY_LEFT_OUT = Note(
    "records whose `history` is left out",
    "Some records have a `history` of earlier turns, which isn't stored. To keep it, save each record as messages.",
)


def unused_setting(key: str) -> Note:
    return Note(
        "settings that the template never uses",
        f"Some rows have {key!r:.40} among their chat_template_kwargs, and the template never uses it.",
    )


def unknown_role(role: str) -> Note:
    return Note(
        "messages of an unknown role",
        f"Messages of the unknown role {role!r:.40} take no loss. If the model wrote them, rename it to assistant.",
    )
