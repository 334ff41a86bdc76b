"""Lay out a conversation as ids and a loss mask, by a chat template or by a role spec.

`canonical` brings each stored layout to one form. `roles` lays that out by a role spec. `template` does so by a chat
template, in these steps:

1. `dialect` hands the messages over in the form that this template needs, and `sandbox` renders them.
2. `flags` shows where each message went, and `replies` widens that to whole replies, by what `turns` has learned.
3. `scoring` encodes the text, and scores the tokens that touch a reply.
"""
