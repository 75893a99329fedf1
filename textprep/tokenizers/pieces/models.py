"""Words to ids, by WordPiece or by Unigram.

Both look tokens up in a trie: a tree of bytes, held in one hash table. A slot holds an edge: in its
high bits the parent node and the byte, and in its low bits one more than the id of the token that
ends there, or zero. The slot's own number is the child node.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel, prefetch, signed, times
from textprep.tokenizers.pieces.characters import character_at, is_continuation

ID_BITS = 24
MOST_IDS = (1 << ID_BITS) - 1
ROOT, NOWHERE = (1 << 30), -1

UNKNOWN_PENALTY = 10.0  # an unknown character scores this far below the worst token
CHARACTERS_AT_ONCE = 512
LONGEST_TOKEN, LARGEST_SCORE = 1000, 1e100  # far beyond any real ones


class KernelModel(NamedTuple):
    """It never changes, so engines share it."""

    encode_words: Callable[[Ragged], Ragged]
    doubtful_id: int  # the unknown token, where the reference spells bytes in its place. Else -1

    @classmethod
    def of(cls, model: dict[str, Any], vocab_size: int) -> Self | None:
        """For one that has an unknown token. None if no kernel can follow it."""
        if vocab_size > MOST_IDS:
            return None
        if model["type"] == "WordPiece":
            return cls(WordPiece(model), doubtful_id=-1)
        if model["type"] == "Unigram" and Unigram.can_follow(model):
            return cls(Unigram(model), model["unk_id"] if model["byte_fallback"] else -1)
        return None


class WordPiece:
    """As in BERT: a word is spelled with the longest token that fits, again and again."""

    def __init__(self, model: dict[str, Any]) -> None:
        vocab = model["vocab"]
        self._trie = build_trie(list(vocab), list(vocab.values()))
        self._prefix = np.frombuffer(model["continuing_subword_prefix"].encode(), np.uint8)
        self._unknown = vocab[model["unk_token"]]
        self._most_characters = model["max_input_chars_per_word"]

    def __call__(self, words: Ragged) -> Ragged:
        most_characters = min(self._most_characters, len(words.values))
        return Ragged(
            *_encode_word_pieces(words, self._trie, self._prefix, self._unknown, most_characters)
        )


@kernel
def _encode_word_pieces(
    words: Ragged, trie: Array, prefix: Array, unknown: int, most_characters: int
) -> tuple[Array, Array]:
    within_word = ROOT  # the node after the prefix, such as "##"
    for byte in prefix:
        within_word = NOWHERE if within_word == NOWHERE else _find_child(trie, within_word, byte)

    text = words.values
    ids, offsets = np.empty(len(text), np.uint32), np.zeros(len(words.offsets), np.int64)
    for word in range(len(offsets) - 1):
        at, end, count = words.offsets[word], words.offsets[word + 1], offsets[word]
        characters = 0
        for index in range(at, end):
            characters += not is_continuation(text[index])
        node, is_spelled = ROOT, characters <= most_characters
        while is_spelled and at < end:
            token, at = _find_longest_token(trie, node, text, at, end)
            ids[count], count = token, count + 1
            node, is_spelled = within_word, token >= 0
        if not is_spelled:  # the whole word is unknown, and not only its rest
            ids[offsets[word]], count = unknown, offsets[word] + 1
        offsets[word + 1] = count
    return ids[: offsets[-1]], offsets


class _UnigramTables(NamedTuple):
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
    """As in T5 and XLM-R: a word is spelled with the tokens whose scores add up highest.

    Ties are common. So the sums are made in the reference's order, and the first best one stays.
    """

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
        trie = build_trie(tokens, range(len(tokens)))
        penalty = scores.min() - UNKNOWN_PENALTY
        self._model = _UnigramTables(trie, scores, model["unk_id"], penalty, max(map(len, tokens)))

    def __call__(self, words: Ragged) -> Ragged:
        size = len(words.values) + 1
        paths = _Paths(np.full(size, -np.inf), np.empty(size, np.int32), np.empty(size, np.int32))
        _find_paths(words, self._model, paths)
        return Ragged(*_follow_paths(words.offsets, paths, self._model.unknown))


@kernel
def _find_paths(words: Ragged, model: _UnigramTables, paths: _Paths) -> None:
    """Over all the words end to end, `CHARACTERS_AT_ONCE` at a time."""
    starts = np.empty(CHARACTERS_AT_ONCE + 1, np.int64)
    word_ends = np.empty(CHARACTERS_AT_ONCE, np.int64)
    matches = np.empty((CHARACTERS_AT_ONCE * model.most_matches + 1, 3), np.int32)
    at = word = last_word_end = 0
    while at < len(words.values):
        count = 0
        while count < CHARACTERS_AT_ONCE and at < len(words.values):
            word += at == words.offsets[word + 1]  # no word is empty
            starts[count], word_ends[count], count = at, words.offsets[word + 1], count + 1
            at += character_at(words.values, at)[1]
        starts[count] = at
        latest = _find_all_tokens(model.trie, words.values, starts[:count], word_ends, matches)
        for number in range(count):
            start, is_first = starts[number], word_ends[number] != last_word_end
            so_far = 0.0 if is_first else paths.scores[start]
            _extend_paths(start, starts[number + 1], so_far, matches, latest[number], model, paths)
            last_word_end = word_ends[number]


@inlined
def _extend_paths(
    start: int,
    next_start: int,
    so_far: float,
    matches: Array,
    row: int,
    model: _UnigramTables,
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
def _follow_paths(word_offsets: Array, paths: _Paths, unknown: int) -> tuple[Array, Array]:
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


def build_trie(tokens: Sequence[str], ids: Sequence[int]) -> Array:
    """Of equal tokens the last one counts, as in the reference."""
    spelled = Ragged.of_bytes([token.encode() for token in tokens])
    trie = np.zeros(1 << (len(spelled.values) * 3 // 2 + 1).bit_length(), np.int64)
    _add_all(trie, spelled, np.asarray(ids, np.int64))
    return trie


@inlined
def _edge(node: int, byte: int) -> int:
    return (node << 8 | signed(byte)) + 1


@inlined
def _home_slot(trie: Array, edge: int) -> int:
    return times(edge, -0x61C8864680B583EB) >> 34 & len(trie) - 1


@inlined
def _find_slot(trie: Array, edge: int) -> int:
    """Where it is, or belongs."""
    slot = _home_slot(trie, edge)
    while (trie[slot] != 0) & (trie[slot] >> ID_BITS != edge):  # one branch, and rarely taken
        slot = (slot + 1) & len(trie) - 1
    return slot


@inlined
def _find_child(trie: Array, node: int, byte: int) -> int:
    slot = _find_slot(trie, _edge(node, byte))
    return slot if trie[slot] else NOWHERE


@inlined
def _id_at(trie: Array, node: int) -> int:
    """-1 if no token ends there."""
    return signed(trie[node] & MOST_IDS) - 1


@inlined
def _find_longest_token(trie: Array, node: int, text: Array, at: int, end: int) -> tuple[int, int]:
    """The id and the end of the longest one that goes on from `node` with the text at `at`."""
    found = -1, at
    while node != NOWHERE and at < end:
        node, at = _find_child(trie, node, text[at]), at + 1
        if node != NOWHERE and _id_at(trie, node) >= 0:
            found = _id_at(trie, node), at
    return found


@kernel
def _find_all_tokens(
    trie: Array, text: Array, starts: Array, limits: Array, matches: Array
) -> Array:
    """Every token that begins at one of `starts`, and ends by that start's limit.

    Each gets a row of `matches`: its id, its end, and the row of the next shorter one or -1.
    Returns the row of each start's longest. A walk mostly waits for memory, so all go in step.
    """
    latest, nodes = np.full(len(starts), -1, np.int64), np.full(len(starts), ROOT, np.int64)
    walking, count, depth, rows = np.arange(len(starts)), len(starts), 0, 0
    while count:
        still = 0
        for walk in walking[:count]:
            end = starts[walk] + depth + 1
            node = nodes[walk] = _find_slot(trie, _edge(nodes[walk], text[end - 1]))
            token = _id_at(trie, node)
            # Each is written in any case and kept by counting it, since branches here are costly.
            matches[rows, 0], matches[rows, 1], matches[rows, 2] = token, end, latest[walk]
            latest[walk] += (token >= 0) * (rows - latest[walk])
            rows += token >= 0
            walking[still] = walk
            still += (trie[node] != 0) & (end < limits[walk])
            prefetch(trie, 8 * _home_slot(trie, _edge(node, text[min(end, len(text) - 1)])))
        count, depth = still, depth + 1
    return latest


@kernel
def _add_all(trie: Array, tokens: Ragged, ids: Array) -> None:
    for number in range(len(ids)):
        node = ROOT
        for at in range(tokens.offsets[number], tokens.offsets[number + 1]):
            edge = _edge(node, tokens.values[at])
            node = _find_slot(trie, edge)
            trie[node] |= edge << ID_BITS
        if node != ROOT:
            trie[node] = trie[node] & ~MOST_IDS | ids[number] + 1


@kernel
def contain_tokens(trie: Array, texts: Ragged) -> Array:
    """For each text, whether any token is in it."""
    found = np.zeros(len(texts.offsets) - 1, np.bool_)
    for number in range(len(found)):
        end = texts.offsets[number + 1]
        for at in range(texts.offsets[number], end):
            found[number] |= _find_longest_token(trie, ROOT, texts.values, at, end)[0] >= 0
    return found
