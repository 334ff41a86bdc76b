"""Cut a conversation into one for each of its scored replies, so that each reply is laid out as the last one."""

from collections.abc import Collection

from shardstore.chat.messages import SCORED_ELSEWHERE, Conversation, Message, is_scored


def one_for_each_reply(conversation: Conversation, reply_roles: Collection[str]) -> list[Conversation]:
    """Return a conversation up to each scored reply, in which only that reply is scored.

    With * for a scored reply, "Q1 A1* Q2 A2*" becomes "Q1 A1*" and "Q1 A1 Q2 A2*". A conversation that has no scored
    reply is returned as it is.
    """
    cut = []
    context: list[Message] = []
    for message in conversation.messages:
        if message["role"] in reply_roles and is_scored(message):
            cut.append(conversation._replace(messages=[*context, message]))
            context.append(message | {"weight": 0, SCORED_ELSEWHERE: True})
        else:
            context.append(message)
    return cut or [conversation]
