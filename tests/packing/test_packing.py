import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, pieces, rows, shards, tokenizer_named, vector_entries, write

from textprep import TextprepError
from textprep.arrays import Ragged, offsets_of
from textprep.packing import placement as gather
from textprep.packing.kernels import best_fit, find_originals, split_documents
from textprep.packing.placement import PackingRule, Pieces, fill_rows, place_documents
from textprep.tokenizers import loading
from textprep.tokenizers.special_ids import masked_decode


def split(tokens, max_length, delimiter, cut_after=(), keep=False):
    ids = Ragged.of_lists([tokens])
    chunks = split_documents(ids, max_length, delimiter, cut_after, keep)
    return [
        ids.values[s : s + n].tolist() for s, n in zip(chunks.start, chunks.length, strict=True)
    ]


def plain_split(tokens, max_length, cuts_of, width):
    cuts = cuts_of(tokens) if len(tokens) > max_length else []
    if not cuts:
        return [tokens[at : at + max_length] for at in range(0, len(tokens), max_length)]
    cut = min(cuts, key=lambda at: abs(at - len(tokens) // 2))
    sides = tokens[:cut], tokens[cut + width :]
    return [chunk for side in sides for chunk in plain_split(side, max_length, cuts_of, width)]


@pytest.fixture(scope="module")
def with_pad_and_mask():
    tokenizer = tokenizer_named("gpt2").with_special_tokens(["[PAD]", "[MASK]"])
    return tokenizer.with_settings({"pad_token": "[PAD]", "mask_token": "[MASK]"})


@pytest.mark.vectors
def test_split_vectors():
    for entry in vector_entries("splitting", "split"):
        arguments = entry["tokens"], entry["max_length"], entry["delimiter"]
        if entry["chunks"] == "error":
            with pytest.raises(TextprepError):
                split(*arguments)
        else:
            assert split(*arguments) == entry["chunks"], entry


@pytest.mark.vectors
@pytest.mark.parametrize("entry", vector_entries("splitting", "rows"))
def test_row_vectors(entry, with_pad_and_mask, tmp_path, out, monkeypatch):
    monkeypatch.setattr(loading, "_from_hub", lambda _: with_pad_and_mask)  # parsed once
    build(
        write(tmp_path / "texts.jsonl", entry["texts"]),
        out,
        special_tokens="parse",
        clean=["wikitext"] * entry["clean"],
        pack="pad",
        seq_len=entry["max_length"],
        eos=False,
        pad_id=50257,
        keep_delimiter=False,
    )
    assert rows(out).tolist() == entry["input_ids"]
    assert sum(shard["tokens"] for shard in shards(out)) == sum(entry["length"])
    assert [piece["length"] for piece in pieces(out)] == entry["length"]


@pytest.mark.vectors
def test_masked_decode_vectors(with_pad_and_mask):
    for entry in vector_entries("splitting", "masked_decode"):
        arguments = [entry["ids"]], with_pad_and_mask, entry["pad"], entry["mask"]
        if entry["text"] == "error":
            with pytest.raises(TextprepError):
                masked_decode(*arguments)
        else:
            assert masked_decode(*arguments) == [entry["text"]], entry


small_ids = st.lists(st.integers(0, 3), max_size=60)


@given(small_ids, st.integers(1, 9), st.lists(st.integers(0, 2), max_size=3))
def test_split_equals_the_plain_recursion(tokens, max_length, delimiter):
    def cuts_of(part):
        return [at for at in range(len(part)) if part[at : at + len(delimiter)] == delimiter]

    expected = plain_split(tokens, max_length, cuts_of, len(delimiter))
    assert split(tokens, max_length, delimiter) == expected


@given(small_ids, st.integers(1, 9), st.lists(st.integers(0, 2), max_size=3))
def test_split_that_keeps_the_delimiter_equals_the_plain_recursion(tokens, max_length, delimiter):
    def cuts_of(part):
        ends = range(max(len(delimiter), 1), len(part))
        return [at for at in ends if part[at - len(delimiter) : at] == delimiter]

    chunks = split(tokens, max_length, delimiter, keep=True)
    assert chunks == plain_split(tokens, max_length, cuts_of, 0)
    assert [id_ for chunk in chunks for id_ in chunk] == tokens


@given(small_ids, st.integers(1, 9))
def test_split_after_breaks_keeps_every_token(tokens, max_length):
    def cuts_of(part):
        return [at for at in range(1, len(part)) if part[at - 1] == 2]

    assert split(tokens, max_length, None, [2]) == plain_split(tokens, max_length, cuts_of, 0)


@given(st.integers(1, 40).flatmap(lambda n: st.tuples(st.just(n), st.lists(st.integers(1, n)))))
def test_best_fit_equals_the_plain_algorithm(case):
    seq_len, lengths = case
    used = []
    for length in sorted(lengths, reverse=True):
        fitting = [row for row in used if row + length <= seq_len]
        if fitting:
            used.remove(max(fitting))
        used.append(max(fitting, default=0) + length)
    positions, count = best_fit(np.array(lengths, np.int64), seq_len)
    slots = np.zeros(count * seq_len, int)
    for position, length in zip(positions, lengths, strict=True):
        assert position // seq_len == (position + length - 1) // seq_len
        slots[position : position + length] += 1
    assert slots.max(initial=0) <= 1
    assert sorted(slots.reshape(count, seq_len).sum(axis=1)) == sorted(used)


@given(st.lists(st.lists(st.sampled_from([0, 1, 2, 65535]), min_size=1, max_size=3)))
def test_originals_are_the_first_equal_pieces(lists):
    ids = Ragged.of_lists(lists)
    found = find_originals(ids.values, ids.offsets[:-1], ids.lengths)
    assert found.tolist() == list(map(lists.index, lists))


@given(st.lists(st.integers(1, 12), min_size=1), st.lists(st.integers(0, 30), max_size=60))
def test_best_fit_with_copies_equals_the_plain_algorithm(sizes, drawn):
    """A piece goes to the fullest row that has room, and no copy of it."""
    seq_len, pieces = 12, [number % len(sizes) for number in drawn]
    originals = np.array([pieces.index(piece) for piece in pieces], np.int64)
    lengths = np.array([sizes[piece] for piece in pieces], np.int64)
    plain_rows = []
    for original in sorted(originals, key=lambda original: (-lengths[original], original)):
        room = seq_len - lengths[original]
        fitting = [r for r in plain_rows if lengths[r].sum() <= room and original not in r]
        if not fitting:
            plain_rows.append(row := [])
        else:
            row = max(fitting, key=lambda row: lengths[row].sum())
        row.append(original)

    positions, count = best_fit(lengths, seq_len, originals)
    row_of = positions // seq_len
    assert len(set(zip(row_of, originals, strict=True))) == len(pieces)
    slots = [slot for at, n in zip(positions, lengths, strict=True) for slot in range(at, at + n)]
    assert len(set(slots)) == len(slots)
    unconstrained = best_fit(lengths, seq_len)[0]
    if len(set(zip(unconstrained // seq_len, originals, strict=True))) == len(pieces):
        assert positions.tolist() == unconstrained.tolist()
    else:
        used = np.bincount(row_of, lengths, count)
        assert sorted(used) == sorted(lengths[row].sum() for row in plain_rows)


@given(
    st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=30), min_size=1, max_size=12),
    st.sampled_from(["concat", "best-fit", "pad"]),
    st.integers(1, 12),
    st.booleans(),
)
def test_every_token_lands_once_however_rows_are_sharded(documents, pack, seq_len, compiled):
    ids = Ragged.of_lists(documents)
    placement = place_documents(ids, PackingRule(pack, seq_len, "chop", None, ()))
    rebuilt = [{} for _ in documents]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gather, "FEW_RUNS", 0 if compiled else 1000)
        for first in range(0, placement.slots, 2 * seq_len):
            last = min(first + 2 * seq_len, placement.slots)
            in_shard = placement.pieces.between(first, last)
            flat = fill_rows(ids.values, in_shard, last - first, 0)
            assert np.count_nonzero(flat) == in_shard.length.sum()
            for document, _, start, length, position in zip(*in_shard, strict=True):
                rebuilt[document][start] = flat[position : position + length].tolist()
    assert [[id_ for at in sorted(parts) for id_ in parts[at]] for parts in rebuilt] == documents


def test_offsets_do_not_wrap_at_32_bits():
    lengths = np.array([2**31 - 1, 2**31 - 1, 5], np.int32)
    offsets = offsets_of(lengths)
    whole = Pieces(np.arange(3), np.zeros(3, int), offsets[:-1], np.diff(offsets), offsets[:-1])
    assert whole.between(2**32 - 4, 2**32 + 3).length.tolist() == [2, 5]
