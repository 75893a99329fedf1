"""Tokenizers that release dcb6cb5 pickled, held to the ids that it gave."""

import pickle
import sys
from pathlib import Path

import pytest
from support import tokenizer_named

import textprep


class Unpickler(pickle.Unpickler):
    def persistent_load(self, _):
        """The sentinel tokenizer's pickle leaves out cl100k_base's ranks, to stay small."""
        return tokenizer_named("cl100k_base").files["tokenizer.tiktoken"]


@pytest.fixture
def load(monkeypatch):
    for module in [name for name in sys.modules if name.startswith("textprep.tokenization")]:
        monkeypatch.delitem(sys.modules, module)  # each pickle must do as a program's first

    def load(name):
        with Path(__file__).with_name("pickled_by_release").joinpath(name).open("rb") as file:
            return Unpickler(file).load()

    return load


def test_a_sentinel_tokenizer(load):
    tokenizer = load("sentinel.pickle")
    assert type(tokenizer) is textprep.SentinelTokenizer
    assert tokenizer.encode("a<sen001>") == [68, 105, 2]


def test_a_word_tokenizer_and_its_windows(load):
    tokenizer = load("word.pickle")
    assert tokenizer.encode("not to be") == [0, 4, 1, 6, 1, 3, 0]
    for windows in (tokenizer.windows(3), load("windows.pickle")):
        assert [half.tolist() for half in windows[0]] == [[0, 6, 1], [6, 1, 3]]


def test_a_bpe_tokenizer(load):
    """It holds its settings, so their class must stay where the pickle names it."""
    tokenizer = load("bpe.pickle")
    assert tokenizer.encode("low<|endoftext|>", "all") == [263, 0]
    assert len(tokenizer.train("low lower lowest")) == 264
