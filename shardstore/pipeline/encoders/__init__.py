"""Turn parsed documents into ids, with their framing: the ids, such as BOS and EOS, that go around each document.

There is an encoder for each kind of document, and `encoder_for` picks it.
"""

from datetime import datetime

from shardstore.errors import OptionError
from shardstore.inputs.tally import Tally
from shardstore.pipeline.encoders.base import Encoder
from shardstore.pipeline.encoders.ids import IdEncoder
from shardstore.pipeline.encoders.pairs import PairEncoder, TextPreferenceEncoder
from shardstore.pipeline.encoders.text import LineEncoder, TextEncoder
from shardstore.pipeline.options import BuildOptions
from shardstore.tokenizer.base import Tokenizer
from shardstore.tokenizer.engines.engine import Engine
from shardstore.tokenizer.kinds.composite import CompositeTokenizer


def with_markers(tokenizer: Tokenizer, options: BuildOptions) -> Tokenizer:
    """Return the tokenizer with the BOS and the EOS that the options name."""
    named = {"bos": options.bos_token, "eos": options.eos_token}
    ids = {role: tokenizer.token_id(spelling) for role, spelling in named.items() if spelling is not None}
    return tokenizer.with_special_ids(tokenizer.special_ids | ids) if ids else tokenizer


def _chat_encoder(tokenizer: Tokenizer, options: BuildOptions, tally: Tally, today: datetime, fast: bool) -> Encoder:
    from shardstore.pipeline.encoders.chat import ChatEncoder

    if options.roles is not None:
        from shardstore.chat.roles import RoleLayout

        roles = RoleLayout(Engine(tokenizer, fast=fast), options.roles, parse=options.parses_special_text)
        return ChatEncoder(tokenizer, options, tally, roles)
    from shardstore.chat.template import TemplateLayout

    settings = options.template_args or {}
    layout = TemplateLayout(
        tokenizer, options.chat_template, settings, today, fast=fast, parse=options.parses_special_text
    )
    return ChatEncoder(tokenizer, options, tally, layout)


def encoder_for(tokenizer: Tokenizer, options: BuildOptions, tally: Tally, today: datetime) -> Encoder:
    """Return the encoder for the kind of document that the options name. A chat template sees the date `today`."""
    fast = options.engine == "auto"
    parse = options.parses_special_text
    if options.ids_field:
        return IdEncoder(tokenizer, options, tally, [])
    if options.completion_field and not options.is_chat:
        sides = tokenizer.sides.values() if isinstance(tokenizer, CompositeTokenizer) else [tokenizer, tokenizer]
        return PairEncoder(tokenizer, options, tally, [Engine(side, parse=parse, fast=fast) for side in sides])
    if isinstance(tokenizer, CompositeTokenizer):
        raise OptionError("A composite tokenizer is for pairs of texts: give --prompt-field and --completion-field.")
    if options.is_chat:
        return _chat_encoder(tokenizer, options, tally, today, fast)
    engine = Engine(tokenizer, parse=parse, fast=fast)
    if options.is_preferences:
        return TextPreferenceEncoder(tokenizer, options, tally, [engine])
    if options.sentences:
        return LineEncoder(tokenizer, options, tally, [engine])
    return TextEncoder(tokenizer, options, tally, [engine])
