"""Hugging Face's raw tokenizers, whose pickles lack one option."""

from ..values.whole import completed
from .library import Library

_OPTION = "encode_special_tokens"
LIBRARY = Library(
    reducers={
        "tokenizers.Tokenizer": lambda tokenizer: (
            completed(tokenizer, also={_OPTION: True}) if getattr(tokenizer, _OPTION, 0) else None
        )
    }
)
