"""Downloads what the tests load by name, so that they can then run without a network."""

import os
import sys

from support import DATA, HUB_TOKENIZERS

from textprep import TextprepError
from textprep.tokenization.loading import load_tokenizer

if not os.environ.get("HF_HUB_OFFLINE"):
    for name in HUB_TOKENIZERS + ([] if DATA else ["cl100k_base"]):
        try:
            load_tokenizer(name)
        except TextprepError as error:
            print(f"{error}\nTests that need {name} will be skipped.", file=sys.stderr)
