"""Usage: minhash_with_datatrove.py CORPUS SCRATCH

datatrove's four stages of MinHash dedup, on one core. It prints their CPU seconds.
"""

import sys
import time

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.utils.text import split_into_words

if __name__ == "__main__":
    corpus, scratch = sys.argv[1:]
    signatures, buckets, removed = (f"{scratch}/{name}" for name in ("signed", "buckets", "gone"))
    stages = [
        ([JsonlReader(corpus), minhash.MinhashDedupSignature(signatures)], 1),
        ([minhash.MinhashDedupBuckets(signatures, buckets)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(buckets, removed)], 1),
        ([JsonlReader(corpus), minhash.MinhashDedupFilter(removed)], 1),
    ]
    split_into_words("Loading spaCy is not timed.")
    started = time.process_time()
    for number, (steps, tasks) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks, workers=1, logging_dir=f"{scratch}/{number}").run()
    print(time.process_time() - started)
