from functools import cache

import pytest
from support import HUB_TOKENIZERS

from textprep.tokenizers import loading

FROM_HUB = loading._from_hub
loaded_once = cache(FROM_HUB)


@pytest.fixture(autouse=True)
def _load_published_tokenizers_once(monkeypatch):
    """Parsing one is most of a small build."""

    def from_hub(name):
        return (loaded_once if name in HUB_TOKENIZERS else FROM_HUB)(name)

    monkeypatch.setattr(loading, "_from_hub", from_hub)
