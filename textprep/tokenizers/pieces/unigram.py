"""Unigram, as T5 and XLM-R have it: a word is spelled with the tokens whose scores add up highest.

Ties are common. So the sums are made in the reference's order, and the first best one stays.
"""

from typing import Any, NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel
from textprep.tokenizers.pieces.trie import all_tokens, trie_of
from textprep.tokenizers.pieces.utf8 import character_at

UNKNOWN_PENALTY = 10.0  # an unknown character scores this far below the worst token
AT_ONCE = 512  # characters
LONGEST_TOKEN, LARGEST_SCORE = 1000, 1e100  # far beyond any real ones


class _Model(NamedTuple):
    trie: Array
    scores: Array
    unknown: int
    penalty: float  # the score of an unknown character
    most_matches: int  # at one place in a text


class _Paths(NamedTuple):
    """For each position in a word, the best spelling so far of all that comes before it."""

    scores: Array
    last_ids: Array
    last_starts: Array


class Unigram:
    @staticmethod
    def can_follow(model: dict[str, Any]) -> bool:
        tokens, scores = zip(*model["vocab"], strict=True)
        if max(map(len, tokens)) > LONGEST_TOKEN or max(map(abs, scores)) > LARGEST_SCORE:
            return False
        # The reference joins neighbouring unknown tokens, and looks the result up once more. That
        # finds a token only if it spells the unknown one, or if unknown characters add to a score.
        unknown = tokens[model["unk_id"]]
        return sum(unknown in token for token in tokens) == 1 and min(scores) <= UNKNOWN_PENALTY

    def __init__(self, model: dict[str, Any]) -> None:
        tokens = [token for token, _ in model["vocab"]]
        scores = np.array([score for _, score in model["vocab"]], np.float64)
        trie = trie_of(tokens, range(len(tokens)))
        penalty = scores.min() - UNKNOWN_PENALTY
        self._model = _Model(trie, scores, model["unk_id"], penalty, max(map(len, tokens)))

    def __call__(self, words: Ragged) -> Ragged:
        size = len(words.values) + 1
        paths = _Paths(np.full(size, -np.inf), np.empty(size, np.int32), np.empty(size, np.int32))
        _find_paths(words, self._model, paths)
        return Ragged(*_along_paths(words.offsets, paths, self._model.unknown))


@kernel
def _find_paths(words: Ragged, model: _Model, paths: _Paths) -> None:
    """Over all the words end to end, `AT_ONCE` characters at a time."""
    starts, word_ends = np.empty(AT_ONCE + 1, np.int64), np.empty(AT_ONCE, np.int64)
    matches = np.empty((AT_ONCE * model.most_matches + 1, 3), np.int32)
    at = word = last_word_end = 0
    while at < len(words.values):
        count = 0
        while count < AT_ONCE and at < len(words.values):
            word += at == words.offsets[word + 1]  # no word is empty
            starts[count], word_ends[count], count = at, words.offsets[word + 1], count + 1
            at += character_at(words.values, at)[1]
        starts[count] = at
        latest = all_tokens(model.trie, words.values, starts[:count], word_ends, matches)
        for number in range(count):
            start, is_first = starts[number], word_ends[number] != last_word_end
            so_far = 0.0 if is_first else paths.scores[start]
            _go_on(start, starts[number + 1], so_far, matches, latest[number], model, paths)
            last_word_end = word_ends[number]


@inlined
def _go_on(
    start: int,
    next_start: int,
    so_far: float,
    matches: Array,
    row: int,
    model: _Model,
    paths: _Paths,
) -> None:
    """With each token that starts here. If none is just this character, also with the unknown."""
    is_known = False
    while row >= 0:
        token, end, row = matches[row, 0], matches[row, 1], matches[row, 2]
        _offer(paths, start, end, token, model.scores[token] + so_far)
        is_known |= end == next_start
    if not is_known:
        _offer(paths, start, next_start, model.unknown, model.penalty + so_far)


@inlined
def _offer(paths: _Paths, start: int, end: int, token: int, score: float) -> None:
    if score > paths.scores[end]:
        paths.scores[end], paths.last_ids[end], paths.last_starts[end] = score, token, start


@kernel
def _along_paths(word_offsets: Array, paths: _Paths, unknown: int) -> tuple[Array, Array]:
    """From the last word's end backwards. Neighbouring unknown tokens of a word become one."""
    ids, offsets = np.empty(word_offsets[-1], np.uint32), np.empty(len(word_offsets), np.int64)
    at = offsets[-1] = len(ids)
    for word in range(len(offsets) - 2, -1, -1):
        end, following = word_offsets[word + 1], -1
        while end > word_offsets[word]:
            token, end = paths.last_ids[end], paths.last_starts[end]
            if not token == following == unknown:
                at -= 1
                ids[at] = following = token
        offsets[word] = at
    return ids[at:], offsets - at
