"""Turn a conversation into ids and a loss mask, by a chat template or by a role spec.

Datasets store conversations in many ways, and `canonical` brings them all to one form. `roles` turns that form into ids
by a role spec. `template` does the same by a chat template, in these steps:

1. `dialect` puts the messages in the form that this template needs, and `sandbox` renders them as text.
2. `flags` finds where the text of each message went. `replies` widens those places to whole replies, using the header
   and the end marker that `turns` has learned from the template.
3. `scoring` encodes the text, and scores the tokens that touch a reply. A *scored* token is one that takes loss.
"""
