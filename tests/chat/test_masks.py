"""The kernel that turns spans into masks, against the reference's own offsets."""

import hashlib
import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NEOX, SMOL, manifest, shards, tokenizer_named
from support.chats import build_chats, conversations

import textprep
from textprep import TextprepError
from textprep.chat.encoding import OffsetEncoder, compute_masks, spellings_of

TEXT = st.lists(
    st.sampled_from([*"ab \n1é語🙂\u0301\x04", "<|endoftext|>", " the"]), max_size=12
).map("".join)


@cache
def parts_of(name):
    tokenizer = tokenizer_named(name)
    return (
        tokenizer.reference(True),
        spellings_of(tokenizer),
        OffsetEncoder(tokenizer, parse_special=True),
    )


@st.composite
def text_with_spans(draw):
    text = draw(TEXT)
    edges = sorted(draw(st.lists(st.integers(0, len(text)), max_size=6)))
    return text, list(zip(edges[::2], edges[1::2], strict=False))


@pytest.mark.parametrize("name", [SMOL, NEOX])
@given(cases=st.lists(text_with_spans(), min_size=1, max_size=4))
def test_a_mask_is_that_of_the_offsets(name, cases):
    encode, spellings, by_offsets = parts_of(name)
    texts = [text.encode() for text, _ in cases]
    ids = encode(texts)
    mask, unspelled = compute_masks(ids, texts, [spans for _, spans in cases], spellings)
    for number, (text, spans) in enumerate(cases):
        assert (number in unspelled) == (
            tokenizer_named(name).bytes_of(ids.at(number)) != texts[number]
        )
        if number not in unspelled:
            found = mask[ids.offsets[number] : ids.offsets[number + 1]]
            assert found.tolist() == by_offsets.encode(text, spans)[1].tolist()


@pytest.mark.parametrize(
    ("message", "place", "value"),
    [
        ("covers padding", -1, 1),
        ("other than 0 and 1", 0, 2),
        ("covers nothing of a document", slice(None), 0),
        ("tokens trained, and the masks", 0, 1),
    ],
)
def test_verify_finds_a_wrong_mask_even_with_the_right_checksum(
    message, place, value, tmp_path, out
):
    build_chats(conversations(3), tmp_path)
    path = out / shards(out)[0]["companions"][0]["path"]
    mask = np.fromfile(path, np.uint8)
    mask[place] = value
    mask.tofile(path)
    with pytest.raises(TextprepError, match=r"\.mask: "):
        textprep.verify(out)
    changed = manifest(out)
    changed["splits"]["train"]["shards"][0]["companions"][0]["sha256"] = hashlib.sha256(
        mask
    ).hexdigest()
    (out / "manifest.json").write_text(json.dumps(changed))
    with pytest.raises(TextprepError, match=message):
        textprep.verify(out)
