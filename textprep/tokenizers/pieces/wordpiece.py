"""WordPiece, as in BERT: a word is spelled with the longest token that fits, again and again."""

from typing import Any

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import kernel
from textprep.tokenizers.pieces.trie import NOWHERE, ROOT, child_of, longest_token, trie_of
from textprep.tokenizers.pieces.utf8 import is_continuation


class WordPiece:
    def __init__(self, model: dict[str, Any]) -> None:
        vocab = model["vocab"]
        self._trie = trie_of(list(vocab), list(vocab.values()))
        self._prefix = np.frombuffer(model["continuing_subword_prefix"].encode(), np.uint8)
        self._unknown = vocab[model["unk_token"]]
        self._most_characters = model["max_input_chars_per_word"]

    def __call__(self, words: Ragged) -> Ragged:
        most_characters = min(self._most_characters, len(words.values))
        return Ragged(*_encode(words, self._trie, self._prefix, self._unknown, most_characters))


@kernel
def _encode(
    words: Ragged, trie: Array, prefix: Array, unknown: int, most_characters: int
) -> tuple[Array, Array]:
    within_word = ROOT  # the node after the prefix, such as "##"
    for byte in prefix:
        within_word = NOWHERE if within_word == NOWHERE else child_of(trie, within_word, byte)

    text = words.values
    ids, offsets = np.empty(len(text), np.uint32), np.zeros(len(words.offsets), np.int64)
    for word in range(len(offsets) - 1):
        at, end, count = words.offsets[word], words.offsets[word + 1], offsets[word]
        characters = 0
        for index in range(at, end):
            characters += not is_continuation(text[index])
        node, is_spelled = ROOT, characters <= most_characters
        while is_spelled and at < end:
            token, at = longest_token(trie, node, text, at, end)
            ids[count], count = token, count + 1
            node, is_spelled = within_word, token >= 0
        if not is_spelled:  # the whole word is unknown, and not only its rest
            ids[offsets[word]], count = unknown, offsets[word] + 1
        offsets[word + 1] = count
    return ids[: offsets[-1]], offsets
