"""`--fim` and `--group-by`, read back by the markers alone."""

import json
import re
from collections import Counter, defaultdict
from functools import cache, partial
from itertools import groupby

import numpy as np
import pyarrow.parquet as pq
import pytest
import tokenizers
from support import build, manifest, pieces, shards, snapshot, texts, write
from support.chats import SMOL, conversations, tiny_smol, write_chats

import textprep
from textprep import TextprepError, open_dataset
from textprep.inspection.report import render
from textprep.selection import repositories

STARCODER = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<repo_name>", "<file_sep>"]
QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
DEEPSEEK = ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"]
LLAMA = ["▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"]
PRE, SUF, MID, REPO, FILE, END = "\1\2\3\4\5\6"
SPELLED = "".join(STARCODER + QWEN + DEEPSEEK) + " <PRE><|im_end|>"


def files(count=60, repos=6, words=20, seed=0):
    """By repository and path. Every fifth is long, and the first spells markers."""
    short, long = texts(count, seed, words), texts(count, seed, 15 * words)
    found = {
        (f"me/r{seed}-{n % repos}", f"src/{n}.py"): short[n] if n % 5 else long[n]
        for n in range(count)
    }
    return found | {next(iter(found)): SPELLED * 3}


def write_files(path, given):
    records = ({"repo": repo, "path": name, "text": given[repo, name]} for repo, name in given)
    return write(path, "\n".join(map(json.dumps, records)).encode())


def build_files(given, folder, output="out", **settings):
    settings = {"tokenizer": tiny_smol(), "add_token": STARCODER} | settings
    return build(write_files(folder / "files.jsonl", given), folder / output, **settings)


def with_plain_tokens(folder, added):
    """As Qwen's and DeepSeek's files have them: added, and not special."""
    backend = tokenizers.Tokenizer.from_file(str(tiny_smol() / "tokenizer.json"))
    backend.add_tokens(added)
    write(folder / "tokenizer.json", backend.to_str().encode())
    write(folder / "tokenizer_config.json", b'{"eos_token": "<|im_end|>"}')
    return {"tokenizer": folder, "add_token": []}


@cache
def backend_of(definition):
    backend = tokenizers.Tokenizer.from_str(definition)
    backend.encode_special_tokens = True
    return backend


def spell(folder, ids, markers=STARCODER):
    """With a control character for each marker, so that no spelled one passes for it."""
    backend = backend_of((folder / "tokenizer/tokenizer.json").read_text())
    signs = dict(zip(map(backend.token_to_id, markers), (PRE, SUF, MID, REPO, FILE), strict=False))
    signs[manifest(folder)["layout"]["eos_id"]] = END
    runs = groupby(map(int, ids), key=signs.__contains__)
    return "".join(
        "".join(map(signs.get, run)) if is_sign else backend.decode([*run]) for is_sign, run in runs
    )


def sequences(folder, split="train", markers=STARCODER, **options):
    """What a model sees as one document, row by row."""
    for row in open_dataset(folder, split, **options).with_boundaries():
        for number in range(row["document_ids"].max() + 1):
            yield spell(folder, row["input_ids"][row["document_ids"] == number], markers)


def restore(text):
    """From any of the three orders."""
    forms = (
        f"{PRE}{SUF}(?P<s>.*){MID}(?P<p>.*)(?P<m>)",
        f"{PRE}(?P<p>.*){SUF}(?P<s>.*){MID}(?P<m>.*)",
        f"{SUF}(?P<s>.*){PRE}(?P<p>.*){MID}(?P<m>.*)",
    )
    found = next(filter(None, (re.fullmatch(form, text, re.DOTALL) for form in forms)), None)
    return found.expand(r"\g<p>\g<m>\g<s>") if found else text


@pytest.mark.parametrize(
    ("markers", "settings", "first_signs"),
    [
        (STARCODER, {}, {PRE}),
        (QWEN, {"fim_spm": 1}, {PRE + SUF}),
        (DEEPSEEK, {"fim_spm": 0.5, "fim_layout": "dolma"}, {PRE, SUF}),
        (["<a>", "<b>", "<c>"], {"fim_tokens": "<a>,<b>,<c>"}, {PRE}),
    ],
)
def test_the_parts_in_their_order_are_the_text(markers, settings, first_signs, tmp_path, out):
    given, tokenizer = files(200, words=3), with_plain_tokens(tmp_path / "tokenizer", markers)
    build_files(given, tmp_path, fim=0.3, pack="none", **tokenizer, **settings)
    found = [text.removesuffix(END) for text in sequences(out, markers=markers)]
    assert list(map(restore, found)) == list(given.values())
    infills = [text for text in found if MID in text]
    assert 40 < len(infills) < 80
    starts = Counter(text[: len(next(iter(first_signs)))] for text in infills)
    assert starts.keys() == first_signs and min(starts.values()) > 15


def test_cuts_fall_at_any_character_and_the_parts_are_encoded_apart(tmp_path, out):
    given = {("a", str(n)): f"river日本{n:03}" for n in range(300)}
    build_files(given, tmp_path, fim=1, pack="none")
    backend, cuts = backend_of((out / "tokenizer/tokenizer.json").read_text()), set()
    for row, text in zip(open_dataset(out), sequences(out), strict=True):
        _, prefix, suffix, middle, _ = re.split(f"[{PRE}{SUF}{MID}{END}]", text)
        pairs = zip(STARCODER, (prefix, suffix, middle), strict=False)
        parts = [[backend.token_to_id(marker), *backend.encode(part).ids] for marker, part in pairs]
        assert row[:-1].tolist() == [id_ for part in parts for id_ in part]
        cuts |= {len(prefix), len(prefix + middle)}
    assert cuts == set(range(11))
    build_files(given, tmp_path, "other", fim=1, pack="none", seed=1)
    assert sum(map(str.__eq__, sequences(out), sequences(tmp_path / "other"))) < 30


def test_a_tokenizer_that_adds_a_space_adds_none_to_a_part(tmp_path, out):
    """As Code Llama's does. Its middle also has an end of its own."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=200, special_tokens=["</s>", *LLAMA], initial_alphabet=["☺"], show_progress=False
    )
    given = {("a", str(n)): text for n, text in enumerate(texts(40, words=40))}
    backend.train_from_iterator(given.values(), trainer)
    write(tmp_path / "llama/tokenizer.json", backend.to_str().encode())
    settings = {"tokenizer": tmp_path / "llama", "add_token": [], "eos_token": "</s>"}
    build_files(given, tmp_path, fim=1, pack="best-fit", seq_len=48, **settings)
    for document in open_dataset(out).documents:
        spelled = "".join(map(backend.id_to_token, document.ids))
        chunks = re.findall("(?s)▁<PRE>(.*?)▁<SUF>(.*?)▁<MID>(.*?)▁<EOT></s>", spelled)
        text = "".join(prefix + middle + suffix for prefix, suffix, middle in chunks)
        assert text.replace("▁", " ") == " " + given["a", str(document.record - 1)]
    assert manifest(out)["ledger"]["delimiter_cuts"] > 20


@pytest.mark.parametrize("seq_len", [24, 200])
def test_a_middle_has_its_prefix_and_suffix_in_its_row(seq_len, tmp_path, out):
    given = files(20) | {("a", "one line"): "日本語" * 300}
    build_files(given, tmp_path, fim=1, pack="best-fit", seq_len=seq_len, shard_size=3000)
    textprep.verify(out)
    assert all(re.fullmatch(f"(?s){PRE}.*{SUF}.*{MID}.*{END}", text) for text in sequences(out))
    restored = {
        document.record: "".join(map(restore, spell(out, document.ids).split(END)))
        for document in open_dataset(out).documents
    }
    assert restored == dict(enumerate(given.values(), 1))


def files_of(sequence, is_qwen=False):
    """Each with its repository and path."""
    assert sequence[0] == REPO and sequence.index(END) == len(sequence) - 1
    name, *parts = sequence[1:-1].split(FILE)
    assert name.endswith("\n") == is_qwen
    for part in parts:
        path, _, text = (part if is_qwen else restore(part)).partition("\n")
        yield (name.strip(), path), restore(text)


@pytest.mark.parametrize("markers", [STARCODER, QWEN])
def test_a_repository_is_one_document_with_the_references_ids(markers, tmp_path, out):
    given, tokenizer = files(), with_plain_tokens(tmp_path / "tokenizer", markers)
    del given[next(iter(given))]
    summary = build_files(given, tmp_path, group_by="repo", pack="none", **tokenizer)
    dataset, reference = (
        open_dataset(out),
        tokenizers.Tokenizer.from_file(str(tokenizer["tokenizer"] / "tokenizer.json")),
    )
    assert len(dataset) == len(dataset.documents) == summary.joined_documents == 6
    assert summary.ledger.documents.written == 59 and manifest(out)["format_version"] == 3
    for row, document in enumerate(dataset.documents):
        names = [list(given)[piece.record - 1] for piece in dataset.pieces(row)]
        assert sorted(names) == sorted(key for key in given if key[0] == document.id)
        assert names != [key for key in given if key in names]
        text = markers[3] + document.id + "\n" * (markers == QWEN)
        text += "".join(f"{markers[4]}{key[1]}\n{given[key]}" for key in names)
        assert dataset[row].tolist() == reference.encode(f"{text}<|im_end|>").ids


@pytest.mark.parametrize("markers", [STARCODER, QWEN])
def test_a_long_repository_is_cut_between_files_and_each_part_has_its_header(
    markers, tmp_path, out
):
    given, tokenizer = files(), with_plain_tokens(tmp_path / "tokenizer", markers)
    settings = {"group_by": "repo", "fim": 0.5, "pack": "best-fit", "seq_len": 256}
    build_files(given, tmp_path, **settings, **tokenizer, shard_size=8000)
    textprep.verify(out)
    dataset, chunks = open_dataset(out), defaultdict(list)
    in_rows = [piece for row in range(len(dataset)) for piece in dataset.pieces(row)]
    parts = [list(files_of(text, markers == QWEN)) for text in sequences(out, markers=markers)]
    for piece, (key, text) in zip(in_rows, (file for part in parts for file in part), strict=True):
        assert list(given)[piece.record - 1] == key
        chunks[key].append((piece.offset, text))
    assert {key: "".join(text for _, text in sorted(some)) for key, some in chunks.items()} == given
    assert all(len(some) == 1 for key, some in chunks.items() if len(given[key].encode()) < 200)
    assert max(map(len, chunks.values())) > 3 and max(map(len, parts)) > 3


@pytest.mark.parametrize("format", ["parquet", "megatron", "nanotron"])
def test_other_formats_and_readers_take_a_repository_as_one(format, tmp_path, out, command):
    settings = {"group_by": "repo", "shard_size": 6000, "format": format}
    build_files(
        given := files(), tmp_path, **settings | ({"seq_len": 64} if format == "parquet" else {})
    )
    textprep.verify(out)
    documents = list(open_dataset(out).documents)
    assert dict(pair for d in documents for pair in files_of(spell(out, d.ids))) == given
    assert len(documents) == 6 and len(shards(out)) > 2
    command("export", out, "-o", tmp_path / "joined", "--format", "megatron")
    lengths = np.frombuffer((tmp_path / "joined/train.idx").read_bytes(), "<i4", 6, 34)
    assert lengths.tolist() == [len(document.ids) for document in documents]

    [found] = json.loads(command("inspect", out, "--id", "files.jsonl:9", "--json"))["documents"]
    row = found["written"][0]["rows"][0]
    assert 9 in [piece.record for piece in open_dataset(out).pieces(row)]
    assert "record 9" in command("inspect", out, "--row", row) and "file_sep" in render(str(out))
    indexes = (pq.read_table(out / shard["index"]["path"]) for shard in shards(out))
    assert {r for index in indexes for r in index["record"].to_pylist()} == set(range(1, 61))


def test_a_repository_too_large_for_a_task_is_dealt_into_portions(tmp_path, out, monkeypatch):
    monkeypatch.setattr(repositories, "PORTION_TOKENS", 2000)
    monkeypatch.setattr("textprep.selection.grouping.LEAST_BUCKET_BYTES", 0)
    given = files(100, repos=1, words=8) | files(4, repos=2, words=1, seed=1)
    build_files(given, tmp_path, group_by="repo", pack="none", shard_size=8000)
    counts = Counter(document.id for document in open_dataset(out).documents)
    assert counts.pop("me/r0-0") > 3 and list(counts.values()) == [1, 1]
    assert dict(pair for text in sequences(out) for pair in files_of(text)) == given
    assert max(shard["tokens"] for shard in shards(out)) < 7000


@pytest.mark.parametrize("settings", [{"group_by": "repo"}, {"code": True}])
def test_validation_takes_whole_repositories(settings, tmp_path, out):
    build_files(given := files(120, repos=30, words=1), tmp_path, validation=0.3, **settings)
    train, validation = (
        {list(given)[piece["record"] - 1][0] for piece in pieces(out, split)}
        for split in ("train", "validation")
    )
    assert train.isdisjoint(validation) and len(train) > len(validation) > 3
    textprep.curate(tmp_path / "files.jsonl", tmp_path / "records", code=True, validation=0.3)
    assert set(pq.read_table(tmp_path / "records/validation")["repo"].to_pylist()) == validation


def test_steps_give_what_flags_give_and_a_refresh_a_fresh_build(tmp_path, out, small_units):
    run = partial(
        build, tmp_path / "in", tokenizer=tiny_smol(), add_token=STARCODER, pack="best-fit"
    )
    flags = {"dedup": True, "group_by": "repo", "fim": 0.5, "fim_spm": 0.5}
    steps = [{"dedup": True}, {"group_by": "repo"}, {"fim": 0.5, "fim_spm": 0.5}]
    write_files(tmp_path / "in/0.jsonl", files(20, words=5))
    run(out, **flags), run(tmp_path / "appended", **flags)
    write_files(tmp_path / "in/1.jsonl", files(25, words=5))
    assert run(out, steps=steps).units_tokenized == 1
    run(tmp_path / "fresh", **flags, executor="local", workers=2)
    assert snapshot(out) == snapshot(tmp_path / "fresh")
    added = run(tmp_path / "appended", **flags, append=True).appended.documents
    assert (added.written, added.dropped) == (5, {"duplicate": 20})
    textprep.verify(tmp_path / "appended")
    with pytest.raises(TextprepError, match=r"(?s)have changed.*fim"):
        run(tmp_path / "appended", **flags | {"fim": 0.4}, append=True)


def test_a_mix_of_code_text_and_chats_in_phases(tmp_path, out):
    given, layout = files(600, repos=40, words=2), [{"group_by": "repo"}, {"fim": 0.5}]
    sources = [
        {"name": "code", "inputs": write_files(tmp_path / "code.jsonl", given), "steps": layout},
        {
            "name": "text",
            "inputs": write(tmp_path / "text.jsonl", texts(400, words=9)),
            "validation": 0,
        },
        {
            "name": "chat",
            "inputs": write_chats(tmp_path / "chat.jsonl", conversations(150, words=1)),
            "chat": True,
        },
    ]
    weights = {"code": 2, "text": 1, "chat": 1}
    phases = [
        {"name": "short", "token_budget": 16_000, "weights": weights},
        {"name": "long", "token_budget": 16_000, "weights": weights, "seq_len": 2048},
    ]
    settings = {"tokenizer": tiny_smol(), "add_token": STARCODER, "seq_len": 256, "validation": 0.1}
    build((), out, sources=sources, phases=phases, **settings)
    for phase in (out / "short", out / "long"):
        textprep.verify(phase)
        found = [pair for text in sequences(phase, source="code") for pair in files_of(text)]
        assert len(found) > 80 and all(text in given[key] for key, text in found)
        for name, trains_all in {"code": True, "text": True, "chat": False}.items():
            row = open_dataset(phase, source=name).with_boundaries()[0]
            assert row["loss_mask"][row["document_ids"] >= 0].all() == trains_all
        assert not any(FILE in text or MID in text for text in sequences(phase, source="text"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fim": 0.5, "add_token": []}, "needs markers.*add_token.*<fim_prefix>.*fim_tokens"),
        ({"group_by": "repo", "add_token": []}, "needs markers.*<repo_name>"),
        ({"fim": 0.5, "fim_tokens": "<a> <b> <c>"}, "names '<a>', which the tokenizer lacks"),
        ({"fim": 0.5, "fim_tokens": "a b c"}, "Ordinary text gives the id of 'a'"),
        ({"fim": 1, "fim_tokens": "<fim_prefix>,<fim_middle>,<fim_suffix>"}, "in this order"),
        ({"fim_spm": 0.5}, "fim_spm has no effect without fim"),
        ({"fim": 0.5, "chat": True}, "fim has no effect with chat"),
        ({"steps": [{"fim": 0.5}, {"dedup": True}]}, "In step 1: fim acts as a build makes tokens"),
        ({"group_by": "owner"}, "line 1: no field 'owner'"),
        ({"group_by": "repo", "holdout": 0.1}, "one repository in both splits"),
        ({"fim": 1, "pack": "pad", "seq_len": 8}, "line 1: a row has no room"),
        ({"group_by": "repo", "pack": "pad", "seq_len": 8}, "its names alone fill a row"),
    ],
)
def test_what_cannot_work_is_refused(settings, message, tmp_path):
    with pytest.raises(TextprepError, match=message):
        build_files(files(3), tmp_path, **settings)


def test_a_line_keeps_its_indent_where_a_file_is_cut(tmp_path, out):
    """This tokenizer has a newline and the next indent as one token."""
    given, settings = {("a", "b.py"): "if a:\n        b()\n        c()\n" * 40}, {"seq_len": 32}
    build_files(given, tmp_path, tokenizer=SMOL, group_by="repo", pack="best-fit", **settings)
    chunks = [text for part in sequences(out) for _, text in files_of(part)]
    lines = {line for chunk in chunks for line in chunk.splitlines()}
    assert len(chunks) > 10 and lines == {"", "if a:", "        b()", "        c()"}
