"""A transformers model for sequence classification or regression, for `--classifier`.

The driver only checks and hashes its files, and imports neither transformers nor torch. A worker
loads it from a folder of links to just those files, so it sees no pickle and no code.

A text's score depends on that text alone. Arithmetic in floats changes with a batch's shape, with
the row in the batch, and with the number of threads. So a text's length decides the shape, its hash
decides the row, and there is one thread.
"""

import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from textprep.arrays import Array, Ragged
from textprep.errors import DataError, TextprepError, UsageError, some_of
from textprep.hashing import sha256
from textprep.steps.models import import_library, library_release, this_machine
from textprep.steps.models.files import checked_path, read_info
from textprep.tokenizers.places import Place, find_model

VERSION = 1  # raise it when the same model would give other scores
FLAG, EXTRA, CONFIG = "--classifier", "torch", "config.json"
WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
VOCABULARY = re.compile(r"tokenizer\.json|vocab\.(txt|json)|[\w.]+\.model")
TOKENIZER_FILE = re.compile(
    rf"{VOCABULARY.pattern}|merges\.txt|(tokenizer_config|special_tokens_map|added_tokens)\.json"
)

LENGTH_STEP = 16  # a text is padded to a multiple of this
# A core is as fast with one long text as with many. A GPU needs many.
BATCH_TOKENS = {"cpu": 256, "cuda": 16_384}
USUAL_LENGTH = 512  # for a tokenizer that names no limit
MOST_BYTES_PER_TOKEN = 64  # so that a huge text is not tokenized for the sake of its start
PROBE, MOST_PADDING_EFFECT = b"The river rose.", 1e-3


class TransformerModel:
    """What the driver knows of one. It travels to the workers."""

    def __init__(self, typed: str, place: Place, config: dict[str, Any]) -> None:
        # Their patch releases change no arithmetic, and scoring anew may take GPU-days.
        releases = [
            library_release(library, FLAG, EXTRA).split(".")[:2]
            for library in ("torch", "transformers")
        ]
        self.shown = place.shown
        names = [CONFIG, *_check_files(place, config)]
        self.files = {name: find_model(f"{typed.rstrip('/')}/{name}", FLAG, ()) for name in names}
        self.hashes = {
            name: read_info(file, _check_weights if name.endswith(".safetensors") else _pass).sha256
            for name, file in self.files.items()
        }
        listed = "".join(f"{self.hashes[name]}  {name}\n" for name in sorted(names))
        self.recorded = f"sha256:{sha256([listed.encode()])}"
        self.identity = VERSION, self.recorded, releases

        labels = config.get("id2label") or {}
        count = len(labels) or config.get("num_labels", 2)
        self.labels = [str(labels.get(str(n), f"LABEL_{n}")) for n in range(count)]
        # transformers trains a model with one output as a regression, unless it is told otherwise.
        self.kind = config.get("problem_type") or ("regression" if count == 1 else "")
        self.gives_probabilities = self.kind != "regression"

    @contextmanager
    def linked(self, with_weights: bool) -> Iterator[str]:
        """In a worker: a folder with its files. Whatever fails in it is blamed on them."""
        from transformers.utils import logging

        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            for name, file in self.files.items():
                if with_weights or not WEIGHTS.fullmatch(name):
                    path = stack.enter_context(checked_path(file, self.hashes[name], FLAG))
                    os.symlink(os.path.realpath(path), f"{folder}/{name}")
            stack.callback(logging.set_verbosity, logging.get_verbosity())
            logging.set_verbosity_error()
            if logging.is_progress_bar_enabled():
                stack.callback(logging.enable_progress_bar)
                logging.disable_progress_bar()
            try:
                yield folder
            except (MemoryError, TextprepError):
                raise
            except Exception as error:  # the library's errors share no base
                cause = str(error).replace(folder, self.shown).strip().partition("\n")[0]
                raise DataError(
                    f"{FLAG}: transformers cannot load {self.shown} ({cause[:300]}). Save it "
                    "again with save_pretrained, or upgrade transformers."
                ) from None


def _check_files(place: Place, config: dict[str, Any]) -> list[str]:
    """Returns the names of those that it is loaded from."""
    names, refusal = sorted(place.names), ""
    kinds = [str(kind) for kind in config.get("architectures") or ()]
    if not any(kind.endswith("ForSequenceClassification") for kind in kinds):
        refusal = (
            f"is no model for sequence classification or regression, but {some_of(kinds) or '?'}, "
            "so its scores would be random. Name one that was trained to score texts."
        )
    elif "AutoModelForSequenceClassification" in (config.get("auto_map") or ()):
        refusal = "needs code of its own, which textprep does not run. Call it with --apply."
    elif not any(map(WEIGHTS.fullmatch, names)):
        refusal = (
            "has no model.safetensors, and textprep loads no pickle. If you trust its weights, "
            "load them with transformers, and save them with save_pretrained."
        )
    elif not any(map(VOCABULARY.fullmatch, names)):
        refusal = "has no tokenizer. Save that into the same folder, with save_pretrained."
    if refusal:
        raise UsageError(f"{FLAG}: {place.shown} {refusal}")
    return [name for name in names if WEIGHTS.fullmatch(name) or TOKENIZER_FILE.fullmatch(name)]


def _check_weights(path: str) -> list[str]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy"):
            return []
    except SafetensorError as error:
        raise DataError(
            f"{FLAG}: {path} is cut off, damaged or a Git LFS pointer ({error}). Download it again."
        ) from None


def _pass(path: str) -> list[str]:
    return []


class ModelBatch(NamedTuple):
    rows: int
    length: int
    texts: dict[int, int]  # each text's number, by its row. Copies fill the other rows


def plan_batches(texts: Sequence[Array], max_length: int, device: str) -> list[ModelBatch]:
    """The shortest first. `texts` are ids."""
    by_shape: dict[tuple[int, bool], list[ModelBatch]] = defaultdict(list)
    taken = Counter[tuple[int, bool, int]]()
    for number, ids in enumerate(texts):
        length = min(-(-len(ids) // LENGTH_STEP) * LENGTH_STEP, max_length)
        # A batch with no padding at all gets no mask, and so takes another way through the model.
        shape, rows = (length, len(ids) == length), max(BATCH_TOKENS[device] // length, 1)
        row, batches = xxh3_64_intdigest(ids.tobytes()) % rows, by_shape[shape]
        if taken[*shape, row] == len(batches):
            batches.append(ModelBatch(rows, length, {}))
        batches[taken[*shape, row]].texts[row] = number
        taken[*shape, row] += 1
    return [batch for shape in sorted(by_shape) for batch in by_shape[shape]]


class ModelTokenizer:
    """Texts to the ids that the model reads. It needs none of the weights."""

    def __init__(self, model: TransformerModel) -> None:
        from transformers import AutoConfig, AutoTokenizer

        with model.linked(with_weights=False) as folder:
            self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        named = self.tokenizer.model_max_length
        positions = getattr(config, "max_position_embeddings", None) or named
        self.max_length = min(named if named < 1 << 24 else USUAL_LENGTH, positions)
        if "roberta" in config.model_type:  # its positions count on from the pad id
            self.max_length = min(self.max_length, positions - config.pad_token_id - 1)
        self.tokenizer.truncation_side = "right"
        ids = config.pad_token_id, self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, 0
        self.pad_id = next(id_ for id_ in ids if id_ is not None)

    def encode(self, texts: Sequence[bytes]) -> Ragged:
        most = MOST_BYTES_PER_TOKEN * self.max_length
        starts = [text[:most].decode(errors="ignore") for text in texts]
        rows = self.tokenizer(starts, truncation=True, max_length=self.max_length)["input_ids"]
        return Ragged.of_lists([row or [self.pad_id] for row in rows])  # a model needs a token


class LoadedTransformer:
    def __init__(self, model: TransformerModel, label: str, wants_gpu: bool = False) -> None:
        self.torch = import_library("torch", FLAG, EXTRA)
        from transformers import AutoModelForSequenceClassification

        self.described, self.output = model, model.labels.index(label)
        self.device = _choose_device(self.torch) if wants_gpu else "cpu"
        self.tokenizer = ModelTokenizer(model)
        with model.linked(with_weights=True) as folder:
            network, report = AutoModelForSequenceClassification.from_pretrained(
                folder,
                dtype=self.torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
            self.network = network.to(self.device).eval()
        if missing := sorted(report["missing_keys"]):
            raise DataError(
                f"{FLAG}: {model.shown} lacks weights ({some_of(missing)}), so its scores would "
                "be random. Name a model that was saved whole, after its training."
            )
        self.network.config.pad_token_id = self.tokenizer.pad_id  # a decoder finds the end by it
        self._check_padding()

    def _check_padding(self) -> None:
        ids = self.tokenizer.encode([PROBE]).values
        with self._on_one_thread():
            bare, padded = (self._run([ids], len(ids) + more)[0] for more in (0, 1))
        if abs(bare - padded) > MOST_PADDING_EFFECT:
            raise UsageError(
                f"{FLAG}: {self.described.shown} gives another score for a text that is padded at "
                "its end, so it cannot score in batches. Call it with --apply."
            )

    def score(self, ids: Ragged) -> Array:
        texts, scores = ids.to_arrays(), np.empty(len(ids.lengths))
        with self._on_one_thread():
            for rows, length, numbers in plan_batches(
                texts, self.tokenizer.max_length, self.device
            ):
                filler = next(iter(numbers.values()))
                found = self._run([texts[numbers.get(row, filler)] for row in range(rows)], length)
                scores[list(numbers.values())] = found[list(numbers)]
        if not np.isfinite(scores).all():
            raise DataError(
                f"{self.described.shown} gives scores that are not numbers, so its training went "
                "wrong. Train it again."
            )
        return scores

    def _run(self, texts: list[Array], length: int) -> Array:
        ids = np.full((len(texts), length), self.tokenizer.pad_id, np.int64)
        mask = np.zeros_like(ids)
        for row, text in enumerate(texts):
            ids[row, : len(text)], mask[row, : len(text)] = text, 1
        given = [self.torch.from_numpy(array).to(self.device) for array in (ids, mask)]
        logits = self.network(input_ids=given[0], attention_mask=given[1]).logits
        if self.described.kind == "multi_label_classification":
            logits = logits.sigmoid()
        elif self.described.gives_probabilities:
            logits = logits.softmax(-1)
        scores: Array = logits[:, self.output].cpu().numpy()
        return scores

    @contextmanager
    def _on_one_thread(self) -> Iterator[None]:
        threads = self.torch.get_num_threads()
        self.torch.set_num_threads(1)
        try:
            with self.torch.inference_mode():
                yield
        finally:
            self.torch.set_num_threads(threads)


def _choose_device(torch: Any) -> str:
    """On a machine with no GPU at all, Ray may still have been told that it has some."""
    if torch.cuda.is_available():
        return "cuda"
    if os.path.exists("/dev/nvidiactl"):
        raise UsageError(
            f"On {this_machine()}, torch {torch.__version__} cannot use the GPU. Install a build "
            "of torch for its CUDA, or leave out --gpus."
        )
    return "cpu"
