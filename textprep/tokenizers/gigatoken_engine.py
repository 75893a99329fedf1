"""gigatoken behind our `Engine` type. Nothing here is guarded: use it through `Encoder`."""

import re
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from textprep.arrays import Ragged
from textprep.tokenizers.base import Engine, NoFastEngine


def from_json(definition: bytes) -> Engine:
    import gigatoken

    return _engine(lambda: gigatoken.Tokenizer.from_json(definition))


def from_ranks(ranks: bytes, scheme: str, special_tokens: dict[str, int]) -> Engine:
    import gigatoken

    with tempfile.NamedTemporaryFile(suffix=".tiktoken") as file:
        file.write(ranks)
        file.flush()
        return _engine(lambda: gigatoken.Tokenizer.from_tiktoken(file.name, scheme, special_tokens))


def _engine(load: Callable[[], Any]) -> Engine:
    try:
        tokenizer = load()
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as refusal:  # a Rust panic is no Exception
        reason = re.split(r"\n|: gigatoken supports", str(refusal))[0][:120]
        raise NoFastEngine(f"gigatoken refuses it ({reason})") from None

    def encode(texts: list[bytes]) -> Ragged:
        if len(texts) < 2:  # a batch costs 0.2 ms to wrap, ten times a short text's encoding
            return Ragged.of_arrays([tokenizer.encode(text) for text in texts])
        layout = tokenizer.encode_batch(texts, parallel=False).layout
        return Ragged(np.asarray(layout.content.data), np.asarray(layout.offsets.data, np.int64))

    return encode
