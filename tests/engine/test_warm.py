import weakref

from support import build

from textprep.engine import warm
from textprep.pipeline import tokenizing
from textprep.pipeline.building import writing

FORGET = warm.forget  # which all other tests switch off


def test_one_encoder_serves_every_unit_and_is_gone_before_packing(
    corpus, out, small_units, fresh_encoder, monkeypatch
):
    encoders, alive = [], []

    class Watched(tokenizing.Encoder):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            encoders.append(weakref.ref(self))

    honest = writing.place
    monkeypatch.setattr(warm, "forget", FORGET)
    monkeypatch.setattr(tokenizing, "Encoder", Watched)
    monkeypatch.setattr(writing, "place", lambda *a: alive.append(encoders[0]()) or honest(*a))
    assert build(corpus, out).units_tokenized == 5
    assert len(encoders) == 1 and alive == [None]
