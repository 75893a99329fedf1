"""Downloads what the tests load by name, so that they can then run without a network.

The arguments name more tokenizers.
"""

import os
import sys

from huggingface_hub import hf_hub_download, snapshot_download
from support import DATA, HUB_TOKENIZERS, SENTIMENT
from support.tokenizer_files import HUB_FILES

from textprep import TextprepError
from textprep.tokenizers.loading import load_tokenizer

if not os.environ.get("HF_HUB_OFFLINE"):
    for name in HUB_TOKENIZERS + sys.argv[1:] + ([] if DATA else ["cl100k_base"]):
        try:
            load_tokenizer(name)
            for file in HUB_FILES.get(name, []):
                hf_hub_download(name, file)
        except (TextprepError, OSError) as error:
            print(f"{error}\nTests that need {name} will be skipped.", file=sys.stderr)
    try:
        snapshot_download(
            SENTIMENT, allow_patterns=["model.safetensors", "*config.json", "vocab.txt"]
        )
    except OSError as error:
        print(f"{error}\nTests that need {SENTIMENT} will be skipped.", file=sys.stderr)
