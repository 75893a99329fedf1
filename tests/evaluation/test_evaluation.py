import json
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BERT, reference, tokenizer_named, vectors, write

import textprep
from textprep.errors import DataError, UsageError
from textprep.evaluation import GenerationDataset, LanguageModelDataset, MultipleChoiceDataset

VECTORS = vectors("evaluation")
MASK, GMASK, SOP = (VECTORS["ids"][name] for name in ("[MASK]", "[gMASK]", "sop"))
IDS = {"mask_token": MASK, "gmask_token": GMASK, "sop_token": SOP}
DATASETS = {
    "generation": GenerationDataset,
    "multiple_choice": MultipleChoiceDataset,
    "language_model": LanguageModelDataset,
}
ENTRIES = [(kind, entry) for kind in DATASETS for entry in VECTORS[kind]]
ENTRIES += [(entry["kind"], entry) for entry in VECTORS["corrected"]]


def code_points(text):
    return list(map(ord, text))


def numbers(text):
    return list(map(int, text.split()))


def records(path, *items):
    return write(path, "".join(json.dumps(item) + "\n" for item in items).encode())


def id_files(folder, documents):
    # Names that sort backwards, since the caller's order is what counts.
    return [
        write(folder / f"{99 - number}.txt", " ".join(map(str, ids)).encode())
        for number, ids in enumerate(documents)
    ]


def as_in_vectors(sample):
    def spelled(mask):
        return list(map(spelled, mask)) if mask.ndim > 1 else "".join(map(str, mask.astype(int)))

    for name, value in sample.items():
        if isinstance(value, np.ndarray):
            is_blocking = name == "attention_mask" and "tokens" in sample
            assert value.dtype == (bool if is_blocking else np.int64)
    plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in sample.items()}
    return plain | {"attention_mask": spelled(sample["attention_mask"])}


@pytest.mark.vectors
@pytest.mark.parametrize(("kind", "entry"), ENTRIES)
def test_vectors(kind, entry, tmp_path):
    if "documents" in entry:
        arguments = id_files(tmp_path, entry["documents"]), numbers
    else:
        arguments = records(tmp_path / "a.jsonl", *entry["items"]), code_points
    if (expected := entry["output"]) == "error":
        with pytest.raises(textprep.TextprepError):
            DATASETS[kind](*arguments, **IDS, **entry["config"])
        return
    dataset = DATASETS[kind](*arguments, **IDS, **entry["config"])
    assert list(map(as_in_vectors, dataset)) == expected["samples"]
    assert dataset.is_single_token == expected.get("is_single_token")
    if "batch" in expected:
        assert as_in_vectors(dataset.collate(list(dataset))) == expected["batch"]


@pytest.mark.vectors
@pytest.mark.parametrize("entry", VECTORS["word_count"])
def test_word_count(entry, tmp_path):
    file = write(tmp_path / "a.txt", entry["text"].encode())
    (document,) = LanguageModelDataset(file, code_points, **IDS).documents
    assert (document.words, document.windows) == (entry["count"], int(bool(entry["text"])))


@given(st.lists(st.integers(0, 60), min_size=1, max_size=3), st.integers(2, 20), st.data())
def test_each_token_is_scored_once(tmp_path_factory, sizes, length, data):
    counter = iter(range(sum(sizes)))
    documents = [[next(counter) for _ in range(size)] for size in sizes]
    dataset = LanguageModelDataset(
        id_files(tmp_path_factory.mktemp("windows"), documents),
        numbers,
        **IDS,
        max_seq_length=length,
        generation_length=data.draw(st.integers(1, length - 1)),
        use_task_mask=(task_mask := data.draw(st.booleans())),
        unidirectional=task_mask and data.draw(st.booleans()),
    )
    scored = []
    for sample in dataset:
        assert len(sample["tokens"]) <= length
        for position in np.flatnonzero(sample["loss_masks"]):
            scored.append(target := sample["targets"][position])
            assert target not in sample["tokens"][~sample["attention_mask"][position]]
    assert scored == list(range(sum(sizes)))
    assert sum(document.windows for document in dataset.documents) == len(dataset)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"inputs": None}, "'inputs' is missing"),
        ({"inputs": "text"}, "'inputs' holds"),
        ({"inputs": [1, -2]}, "'inputs' holds"),
        ({"inputs": [1, True]}, "'inputs' holds"),
        ({"inputs": [[1], [2]]}, "'inputs' has several"),
        ({"inputs": None, "inputs_pretokenized": 7}, "'inputs_pretokenized' holds"),
        ({"choices": [1, 2]}, "'choices' is not a list"),
        ({"choices": [[1], 2]}, "'choices' holds"),
        ({"choices": None, "choices_pretokenized": ["a", ""]}, "'choices_pretokenized' has an"),
        ({"choices": [[1]] * 8}, "'choices' needs 8"),
        ({"label": None}, "'label' is missing"),
    ],
)
def test_a_bad_record_is_named(change, field, tmp_path):
    good = {"inputs": [1], "choices": [[2, 3], [4]], "label": 0}
    bad = {name: value for name, value in (good | change).items() if value is not None}
    file = write(tmp_path / "a.jsonl", f"{json.dumps(good)}\n\n{json.dumps(bad)}\n".encode())
    settings = IDS | {"max_seq_length": 8}
    with pytest.raises(DataError, match=f"a.jsonl, line 3: field {field}"):
        MultipleChoiceDataset(file, code_points, **settings)
    with pytest.raises(DataError, match="raise max_rejected"):
        MultipleChoiceDataset(file, code_points, **settings, on_error="skip")
    rest = MultipleChoiceDataset(file, code_points, **settings, on_error="skip", max_rejected=0.5)
    assert len(rest) == len(rest.rejected) == 1


def test_other_formats_give_the_same_samples(tmp_path):
    item = {"inputs_pretokenized": "né", "choices_pretokenized": ["a", "bc"], "label": "é"}
    pq.write_table(pa.Table.from_pylist([item]), tmp_path / "a.parquet")
    files = [tmp_path / "a.parquet", *(records(tmp_path / n, item) for n in ("b.jsonl", "c"))]
    first, *others = map(as_in_vectors, MultipleChoiceDataset(files, code_points, **IDS))
    assert others == [first, first] and first["label"] == "é"
    table = write(tmp_path / "d.csv", b"inputs_pretokenized,targets_pretokenized\nab,c\n")
    assert GenerationDataset(table, code_points, **IDS)[0]["targets"] == [[99]]


def prompt(tmp_path, text, tokenizer, **settings):
    file = records(tmp_path / "a.jsonl", {"inputs_pretokenized": text, "targets": []})
    return GenerationDataset(file, tokenizer, **settings)[0]["token"].tolist()


def test_a_named_tokenizer_finds_the_blank(tmp_path):
    ids, added = reference("gpt2"), {"add_token": ["[MASK]", "<sop>"], "sop_token": "<sop>"}
    for tokenizer in ("gpt2", tokenizer_named("gpt2")):
        found = prompt(tmp_path, "It is[MASK].", tokenizer, **added)
        assert found == [*ids("It is"), 50257, *ids("."), 50258]
    found = prompt(tmp_path, "[MASK]", "gpt2", **added, special_tokens="text")
    assert found == [*ids("[MASK]"), 50257, 50258]
    with pytest.raises(UsageError, match="mask_token"):
        prompt(tmp_path, "a", "gpt2")


def test_a_bpe_tokenizer(tmp_path):
    bpe = textprep.BPETokenizer(special_token=["[MASK]", "sop"]).train("low lower", 262)
    assert prompt(tmp_path, "low[MASK]", bpe) == [*bpe.encode("low"), 0, 1]


def test_a_word_tokenizer(tmp_path):
    words, tokens = textprep.WordTokenizer("a mill gap sop"), {"mask_token": "gap"}
    special = [words.vocabulary[word] for word in ("gap", "sop")]
    assert prompt(tmp_path, "a mill", words, **tokens) == words.encode("a mill") + special
    with pytest.raises(DataError, match=r"line 1: field 'inputs_pretokenized' .*river"):
        prompt(tmp_path, "a river", words, **tokens)


def test_a_sentinel_tokenizer_adds_no_end_token(tmp_path):
    ranks = write(tmp_path / "ranks", tokenizer_named("cl100k_base").files["tokenizer.tiktoken"])
    textprep.SentinelTokenizer.write_default_dictionary(tmp_path / "dict.txt")
    sentinel = textprep.SentinelTokenizer(tmp_path / "dict.txt", 2, ranks)
    sentinel.save_pretrained(tmp_path / "saved")
    expected = sentinel.encode("a<sen000> mill<sen001>")[:-1]
    for tokenizer in (sentinel, tmp_path / "saved"):
        tokens = {"mask_token": "<sen000>", "sop_token": "<sen001>"}
        assert prompt(tmp_path, "a<sen000> mill", tokenizer, **tokens) == expected


def test_a_transformers_tokenizer_adds_nothing(tmp_path):
    transformers = pytest.importorskip("transformers")
    file = write(tmp_path / "tokenizer.json", tokenizer_named(BERT).files["tokenizer.json"])
    bert = transformers.PreTrainedTokenizerFast(tokenizer_file=str(file), unk_token="[UNK]")
    assert prompt(tmp_path, "a mill", bert, sop_token=1) == [*reference(BERT)("a mill"), 103, 1]
    with pytest.raises(UsageError, match="sop_token"):
        prompt(tmp_path, "a mill", bert, sop_token="<none>")


@pytest.mark.parametrize("kind", DATASETS)
def test_a_loader_with_two_workers(kind, tmp_path):
    torch = pytest.importorskip("torch")
    answers = {"targets": [1], "choices": [[1], [2, 3]], "label": 0}
    file = records(
        tmp_path / "a.jsonl", *({"inputs": [5] * n, "text": "x" * n} | answers for n in range(9))
    )
    settings = IDS | {"max_seq_length": 8, "max_gen_length": 2, "generation_length": 3}
    plain = DATASETS[kind](file, code_points, **settings)
    dataset = DATASETS[kind](file, lambda text: code_points(text), **settings, torch=True)
    dataset = pickle.loads(pickle.dumps(dataset))
    loader = torch.utils.data.DataLoader(dataset, 2, num_workers=2, collate_fn=dataset.collate)
    batches, samples = list(loader), list(plain)
    assert len(batches) == 5
    for number, batch in enumerate(batches):
        expected = plain.collate(samples[2 * number : 2 * number + 2])
        assert batch.keys() == expected.keys()
        for name in ("tokens", "position_ids", "attention_mask"):
            assert torch.is_tensor(batch[name][0])
            assert [row.tolist() for row in batch[name]] == [row.tolist() for row in expected[name]]


def test_torch_is_optional(tmp_path, monkeypatch):
    code = "import sys, textprep.evaluation; assert not {'ray', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match="'torch' extra"):
        prompt(tmp_path, "a", code_points, **IDS, torch=True)
