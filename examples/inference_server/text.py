"""Text to tokens and back. This is all of the model that the front end loads."""

from collections.abc import AsyncIterator

_ASSUMED_CONTEXT = 2048
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    def __init__(self, model: str) -> None:
        import transformers  # takes seconds, which --help and a bad option should not

        transformers.logging.set_verbosity_error()
        config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        self.context: int = getattr(
            config.get_text_config(), "max_position_embeddings", _ASSUMED_CONTEXT
        )
        """The most tokens that a prompt and its reply may have together."""

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text))

    def decode(self, tokens: list[int]) -> str:
        # Cleaning up spaces would change text that has been streamed already.
        return str(
            self._tokenizer.decode(
                tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        )

    async def pieces(self, source: AsyncIterator[int], tokens: list[int]) -> AsyncIterator[str]:
        """Collect `tokens`, and yield their text but for a character that is still incomplete."""
        text, sent = "", 0
        async for token in source:
            tokens.append(token)
            text = self.decode(tokens)
            if piece := text.rstrip(_INCOMPLETE)[sent:]:
                sent += len(piece)
                yield piece
        if rest := text[sent:]:
            yield rest
