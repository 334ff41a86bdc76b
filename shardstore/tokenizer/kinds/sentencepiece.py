"""A SentencePiece .model, run by its own library."""

from collections.abc import Sequence

from shardstore.checks import require
from shardstore.errors import TokenizerError
from shardstore.tokenizer.base import Flat, Tokenizer, encode_around, flatten
from shardstore.tokenizer.markers import assign_roles


class SentencePieceTokenizer(Tokenizer):
    kind = library = "sentencepiece"

    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        self.name = name
        self.model = model = require("sentencepiece", "sentencepiece").SentencePieceProcessor()
        try:
            model.load_from_serialized_proto(data)
        except (RuntimeError, OSError, ValueError) as error:
            raise TokenizerError(f"{name} is not a SentencePiece model: {error}") from None
        self.vocab_size = model.get_piece_size()
        self.special_tokens = {model.id_to_piece(i): i for i in range(self.vocab_size) if model.is_control(i)}
        declared = {"bos": model.bos_id(), "eos": model.eos_id(), "pad": model.pad_id(), "unk": model.unk_id()}
        self.special_ids = assign_roles(self.special_tokens, {role: i for role, i in declared.items() if i >= 0})

    def id_of(self, spelling: str) -> int | None:
        token = self.model.piece_to_id(spelling)
        return token if self.model.id_to_piece(token) == spelling else None

    def files(self) -> dict[str, bytes]:
        return {"tokenizer.model": self.data}

    def encode_flat(self, texts: Sequence[str], parse: bool = False) -> Flat:
        return encode_around(self, texts) if parse else flatten([self.model.encode(text) for text in texts])

    def _decode(self, ids: list[int]) -> str:
        text = ""
        start = 0
        for i, token in enumerate(ids):  # the library would drop control tokens
            if self.model.is_control(token):
                text += self.model.decode(ids[start:i]) + self.model.id_to_piece(token)
                start = i + 1
        return text + self.model.decode(ids[start:])

    def piece(self, token: int) -> bytes:
        spelling = self.model.id_to_piece(token)
        if self.model.is_byte(token):
            return bytes([int(spelling[3:5], 16)])
        return spelling.replace("\u2581", " ").encode()

    def _vocabulary(self) -> list[str]:
        return [self.model.id_to_piece(token) for token in range(self.vocab_size)]
