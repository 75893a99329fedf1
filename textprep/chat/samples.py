"""`--loss each`: a conversation to a sample for each answer, and their ids back to one document.

In a block a conversation stays one document, so that it is judged and split as a whole. Its samples
lie end to end, and the mask says where each starts. They part when rows are filled.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.chat import SAMPLE_START
from textprep.chat.encoding import EncodedChats
from textprep.chat.messages import BadConversation, Conversation
from textprep.chat.rendering import trained_answers
from textprep.config.quantities import format_size

# Samples grow with the square of the turns.
BYTES_AT_ONCE, MOST_BYTES = 8 << 20, 64_000_000


class Samples(NamedTuple):
    conversations: list[Conversation]
    owners: list[int]  # for each, the number of the conversation that it is a start of
    problems: dict[int, BadConversation]  # by those numbers


def cut_batch(conversations: list[Conversation]) -> Iterator[range]:
    """Runs whose samples can be held at once."""
    start = size = 0
    for number, conversation in enumerate(conversations, 1):
        size += _size_of_samples(conversation)
        if size >= BYTES_AT_ONCE or number == len(conversations):
            yield range(start, number)
            start, size = number, 0


def _size_of_samples(conversation: Conversation) -> int:
    ends = list(accumulate(len(repr(message)) for message in conversation.messages))
    tools = len(repr(conversation.tools))
    return sum(tools + ends[answer] for answer in trained_answers(conversation, "assistant"))


def make_samples(conversations: list[Conversation]) -> Samples:
    samples = Samples([], [], {})
    for number, conversation in enumerate(conversations):
        if (size := _size_of_samples(conversation)) > MOST_BYTES:
            samples.problems[number] = BadConversation(
                f"its samples would have {format_size(size)}, and --loss each takes up to "
                f"{format_size(MOST_BYTES)}",
                "Shorten it, or use another --loss.",
            )
            continue
        for answer in trained_answers(conversation, "assistant"):
            samples.conversations.append(conversation.first(answer + 1))
            samples.owners.append(number)
    return samples


def join_samples(
    samples: Samples, encoded: EncodedChats, count: int, truncate_to: int | None
) -> tuple[EncodedChats, Array]:
    """As if the `count` conversations had been encoded. Also returns each one's longest sample."""
    owners, lengths = np.array(samples.owners, np.int64), encoded.ids.lengths
    problems, counts = dict(samples.problems), defaultdict[int, Counter[str]](Counter)
    for sample, problem in sorted(encoded.problems.items()):
        problems.setdefault(samples.owners[sample], problem)
    for sample, of_sample in encoded.counts.items():
        if samples.owners[sample] not in problems:
            counts[samples.owners[sample]] |= of_sample

    def add_up(values: Array) -> Array:
        return np.bincount(owners, values, count).astype(np.int64)

    stays = np.diff(offsets_of(encoded.mask)[encoded.ids.offsets]) > 0
    stays &= ~np.isin(owners, list(problems))
    cut_tokens = {}
    if truncate_to:  # a conversation of which no sample fits stays whole, and is dropped later
        fits = stays & (lengths <= truncate_to)
        is_cut = stays & ~fits & (add_up(fits) > 0)[owners]
        cut_tokens = {
            n: tokens for n, tokens in enumerate(add_up(lengths * is_cut).tolist()) if tokens
        }
        stays &= ~is_cut

    is_kept = np.repeat(stays, lengths)
    mask, longest = encoded.mask[is_kept], np.zeros(count, np.int64)
    mask[offsets_of(lengths[stays])[:-1]] |= SAMPLE_START
    np.maximum.at(longest, owners[stays], lengths[stays])
    ids = Ragged(encoded.ids.values[is_kept], offsets_of(add_up(lengths * stays)))
    return EncodedChats(ids, mask, problems, {}, encoded.passes, counts, cut_tokens), longest
