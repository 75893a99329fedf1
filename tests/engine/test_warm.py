import weakref

from support import build

from textprep.engine import warm
from textprep.outputs import token_shards
from textprep.passes import tokenizing

FORGET = warm.forget  # which all other tests switch off


def test_one_encoder_serves_every_unit_and_is_gone_before_packing(
    corpus, out, small_units, fresh_encoder, monkeypatch
):
    encoders, alive = [], []

    class Watched(tokenizing.GuardedEngine):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            encoders.append(weakref.ref(self))

    def place(*arguments, **keywords):
        alive.append(encoders[0]())
        return honest(*arguments, **keywords)

    honest = token_shards.place_documents
    monkeypatch.setattr(warm, "forget", FORGET)
    monkeypatch.setattr(tokenizing, "GuardedEngine", Watched)
    monkeypatch.setattr(token_shards, "place_documents", place)
    assert build(corpus, out).units_tokenized == 5
    assert len(encoders) == 1 and alive == [None]
