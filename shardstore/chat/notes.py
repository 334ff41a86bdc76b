"""The notes that a build counts, and warns of, when a record isn't stored as it stands or may teach the wrong thing."""

from typing import NamedTuple


class Note(NamedTuple):
    cause: str  # the label under which the summary counts it
    warning: str = ""  # There is none if the user has nothing to decide.


_LOOK = "Look at a document with `shardstore show`."
LEFT_OUT = Note(
    "messages or tool calls that the layout leaves out",
    f"The chat template or role spec has no place for some messages or tool calls, so they aren't stored. "
    f"{_LOOK} To keep them, give another --chat-template.",
)
REASONING_LEFT_OUT = Note(
    "reasoning that the layout leaves out",
    "The chat template or role spec leaves out the reasoning of some replies. Many templates keep only that of the "
    "last turn: to train on it all, give --per-reply, or another --chat-template.",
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
REDACTED = Note(
    "messages whose redacted thinking is left out",
    "Some messages have a part of the type redacted_thinking, which is encrypted, and so isn't stored.",
)
OTHER_CONTEXT = Note(
    "conversations whose earlier replies stand in another context than in use",
    "The chat template lays out the last turn differently from earlier ones. So earlier replies are scored after a "
    "prompt that the model will never be given. To store one document for each reply, give --per-reply.",
)
AFTER_LAST_REPLY = Note(
    "messages after the last scored reply",
    "Under --per-reply each document ends with its reply, so messages after the last scored reply aren't stored.",
)
NO_STOP = Note(
    "conversations that end with no scored stop token",
    f"Some conversations' last scored token is ordinary text, so they don't teach the model to stop. {_LOOK} Give a "
    "--chat-template that ends each reply with a special token, or --roles that score its `end`.",
)
SPELLED = Note(
    "documents that spell a special token",
    "Some documents spell a special token, which is stored as ordinary text. If those are the model's own markers, as "
    "in text from apply_chat_template, give --special-text parse.",
)
SPELLED_IN_REPLY = Note(
    "replies that spell a special token",
    "Some replies spell a special token, which is stored as ordinary text. If the model should write the token itself, "
    "give --special-text parse. The text of other messages stays text even then.",
)
SPELLED_IN_OTHERS = Note("other messages that spell a special token")  # There it must stay text.
EQUAL_SIDES = Note(
    "preference pairs whose sides are equal",
    "In some preference pairs both sides score the same tokens, so they teach nothing. They are stored all the same.",
)
NO_SHARED_PROMPT = Note(
    "preference pairs with no shared prompt",
    "The sides of some preference pairs differ from their first token on, so they answer no prompt, and without a BOS "
    "that token takes no loss. If the prompt is in another field, give --prompt-field.",
)


def unfollowed_mark(key: str) -> Note:
    return Note(
        f"messages whose {key!r:.40} isn't followed",
        f"Some messages have {key!r:.40}, which looks like a mark for training, but isn't one that is followed, or not "
        'with that value. To take a reply out of the loss, give it "weight": 0.',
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
