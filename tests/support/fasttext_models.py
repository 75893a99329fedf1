"""Small, real fastText models. Each is trained in a new process, whose memory starts as zeros.

`quality_model(folder)` has the labels `good` and `spam`. `prose(seed)` and `spam(seed)` are texts
that it has not seen, and `blend(seed)` scores anywhere between them.
"""

import json
import os
import random
import subprocess
import sys

PROSE = "the river rose and the old mill was rebuilt in spring by people of that valley"
SPAM = "buy cheap pills now click here free casino bonus winner deal offer"
SETTINGS = {"dim": 16, "bucket": 5000, "epoch": 10, "lr": 0.5, "thread": 1, "verbose": 0}
# One thread fills only a tenth of a new matrix, and whatever the heap held there may give NaN.
ZEROED_MEMORY = {"MALLOC_PERTURB_": "255"}  # glibc fills new memory with this byte's complement

TRAIN = """
import json, sys
import fasttext

function, lines, path, settings, quantizing = json.loads(sys.argv[1])
model = getattr(fasttext, function)(lines, **settings)
if path.endswith(".ftz"):
    model.quantize(**quantizing)
model.save_model(path)
"""


def trained(path, lines, function="train_supervised", quantizing=(), **settings):
    """`lines` are such as "__label__good some text". A path in .ftz gives a quantized model."""
    path.parent.mkdir(parents=True, exist_ok=True)
    examples = path.with_suffix(".txt")
    examples.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    job = [function, str(examples), str(path), SETTINGS | settings, dict(quantizing)]
    command = [sys.executable, "-c", TRAIN, json.dumps(job)]
    subprocess.run(command, env=os.environ | ZEROED_MEMORY, check=True, timeout=120)
    examples.unlink()
    return path


def _words(vocabulary, seed, count=20):
    return " ".join(random.Random(seed).choices(vocabulary.split(), k=count))


def prose(seed):
    return _words(PROSE, f"prose {seed}")


def spam(seed):
    return _words(SPAM, f"spam {seed}")


def blend(seed):
    count = random.Random(seed).randint(5, 15)
    return f"{_words(PROSE, seed, count)}\n{_words(SPAM, seed, 20 - count)}"


def quality_lines():
    for number in range(200):
        yield f"__label__good {_words(PROSE, number)}"
        yield f"__label__spam {_words(SPAM, number)}"


def quality_model(folder, name="quality.bin", **settings):
    return trained(folder / name, quality_lines(), **{"wordNgrams": 2, **settings})


def library_scores(path, texts):
    """What the library's own `predict` gives for each text, by label."""
    import fasttext

    model = fasttext.load_model(str(path))
    predictions = (model.predict(text.replace("\n", " "), k=-1) for text in texts)
    return [dict(zip(labels, scores.tolist(), strict=True)) for labels, scores in predictions]
