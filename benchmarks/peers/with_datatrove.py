"""Usage: with_datatrove.py CORPUS OUT TOKENIZER_JSON"""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer

if __name__ == "__main__":
    corpus, out, definition = sys.argv[1:]
    tokenize = DocumentTokenizer(
        out, definition, eos_token="<|endoftext|>", shuffle_documents=False
    )
    cores = len(os.sched_getaffinity(0))
    steps = [JsonlReader(corpus), tokenize]
    LocalPipelineExecutor(steps, tasks=cores, workers=cores, logging_dir=f"{out}/logs").run()
