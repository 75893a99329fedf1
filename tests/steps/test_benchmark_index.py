"""Finding a benchmark's texts in documents."""

import json
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import data_file
from support.plain_overlaps import folded, made_up, web_pages

from textprep.arrays import Ragged
from textprep.steps.decontamination import index
from textprep.steps.decontamination.index import (
    build_index,
    find_shared_letters,
    find_texts,
    find_verbatim_texts,
)
from textprep.steps.folding import fold

WORDS = st.lists(st.sampled_from([*made_up(9, 0), "a", "日本", "É", ", "]), max_size=30).map(
    " ".join
)


def joined(texts):
    return Ragged.of_bytes([text.encode() for text in texts])


def indexed(items, are_questions=False):
    texts, numbers = fold(joined(items), with_spaces=False), np.arange(len(items))
    is_verbatim = find_verbatim_texts(texts, numbers, np.full(len(items), are_questions))
    return build_index(texts, find_shared_letters(texts, numbers), is_verbatim)


def found(items, documents, are_questions=False):
    finds = find_texts(joined(documents), indexed(items, are_questions))
    return set(zip(finds.documents.tolist(), finds.texts.tolist(), strict=True))


def sentence(seed, words=8):
    return " ".join(made_up(words, seed))


def plain_coverage(item, document):
    """The most that the item's grams cover of it, at any one place in the document."""
    item, document = (folded(text).replace(b" ", b"") for text in (item, document))
    count = max(len(item) - 15, 0)
    slots = min((count + 6) // 4, 24)
    starts = {}
    for at in (slot * (count - 1) // max(slots - 1, 1) for slot in range(slots if count else 0)):
        starts.setdefault(item[at : at + 16], at)

    def covered(grams):
        return len({at for gram in grams for at in range(starts[gram], starts[gram] + 16)})

    most, seen, last_end = 0, set(), 0
    for at in range(len(document)):
        if (gram := document[at : at + 16]) in starts:
            seen = (seen if at - last_end <= len(item) + 200 else set()) | {gram}
            most, last_end = max(most, covered(seen)), at + 16
    return most / covered(starts) if covered(starts) >= 50 else 0


@settings(max_examples=60)
@given(st.lists(WORDS, min_size=1, max_size=2), st.data())
def test_the_finds_are_those_of_the_plain_search(items, data):
    cuts = st.tuples(st.sampled_from(items), st.integers(0, 40), st.integers(0, 400))
    parts = cuts.map(lambda cut: cut[0][cut[1] : cut[2]]) | WORDS | st.just("x" * 330)
    documents = data.draw(st.lists(st.lists(parts, max_size=4).map(" ".join), max_size=4))
    finds = find_texts(joined(documents), indexed(items))
    expected = {
        (document, item): plain_coverage(items[item], documents[document])
        for document in range(len(documents))
        for item in range(len(items))
    }
    ours = dict(zip(zip(finds.documents, finds.texts, strict=True), finds.coverages, strict=True))
    assert ours == {pair: share for pair, share in expected.items() if share >= 0.7}


@given(st.lists(st.text("ab ", min_size=30, max_size=49), min_size=1, max_size=5), st.data())
def test_a_short_question_is_found_where_all_of_its_letters_are(items, data):
    cuts = st.tuples(st.sampled_from(items), st.integers(0, 2), st.integers(35, 60))
    parts = cuts.map(lambda cut: cut[0][cut[1] : cut[2]]) | st.text("ab", max_size=3)
    documents = data.draw(st.lists(st.lists(parts, max_size=3).map("".join), max_size=4))
    letters = [item.replace(" ", "") for item in items]
    assert found(items, documents, are_questions=True) == {
        (document, number)
        for document, text in enumerate(documents)
        for number, item in enumerate(letters)
        if len(item) >= 32 and letters.count(item) < 3 and item in text.replace(" ", "")
    }


def test_a_question_that_is_nearly_all_instruction_is_found_only_whole():
    instruction = sentence("instruction", 60)
    items = [f"{instruction} Is {number} prime?" for number in range(100, 400)]
    documents = [instruction, f"{instruction} Is 999 prime?", "Is 107 prime?", f"So: {items[7]} No"]
    assert found(items, documents, are_questions=True) == {(3, 7)}


@pytest.fixture(scope="module")
def gsm8k():
    records = map(json.loads, data_file("gsm8k/test.jsonl").read_text().rstrip().split("\n"))
    return [record["question"] for record in records]


def one_word_changed(text):
    words = text.split(" ")
    words[random.Random(text).randrange(len(words))] = "something"
    return " ".join(words)


@pytest.mark.parametrize(
    ("change", "least"),
    [
        (str, 1),
        (lambda text: re.sub(r"[^\w\s]", "", text).upper(), 1),
        (lambda text: re.sub(r"\W+", "\r\n", text), 1),
        (one_word_changed, 0.95),
    ],
    ids=["as it is", "without punctuation", "a word a line", "one word changed"],
)
def test_gsm8k_is_found_in_web_pages(gsm8k, change, least):
    pages = (web_pages() * 3)[: len(gsm8k)]
    planted = [f"{p[:700]} {change(q)} {p[700:]}" for p, q in zip(pages, gsm8k, strict=True)]
    finds = found(gsm8k, planted)
    assert all(document == item for document, item in finds)
    assert len(finds) >= least * len(gsm8k)


def test_untouched_pages_and_the_starts_of_questions_hold_nothing(gsm8k):
    assert found(gsm8k, web_pages() + [text[: len(text) // 3] for text in gsm8k]) == set()


def test_the_length_of_the_page_plays_no_part(gsm8k):
    book = "\n".join(web_pages())
    assert found(gsm8k, [book + gsm8k[7] + book]) == {(0, 7)}


def test_phrases_that_are_scattered_over_a_book_do_not_add_up():
    item = made_up(12, "item")
    phrases = [" ".join(item[at : at + 4]) for at in (0, 4, 8)]
    close, apart = (f" {sentence('filler', words)} ".join(phrases) for words in (3, 60))
    assert found([" ".join(item)], [close, apart]) == {(0, 0)}


@pytest.mark.parametrize("count", [3, 12, 3000])
@pytest.mark.parametrize("most_counted", [10**8, 10**3])
def test_wording_that_many_items_share_does_not_count(count, most_counted, monkeypatch):
    monkeypatch.setattr(index, "MOST_COUNTED", most_counted * count // 3)
    instruction, ending = sentence("instruction", 60), "Answer with one single number only."
    questions = [sentence(number) for number in range(count)]
    items = [f"{instruction} {question} {ending}" for question in questions]
    documents = [f"{instruction} {sentence('another')} {ending}", questions[1], items[2]]
    assert found(items, documents) == {(1, 1), (2, 2)}


def test_an_instruction_of_one_task_among_many_does_not_count():
    items = [f"{sentence(f'task {n % 200}', 30)} {sentence(n)}" for n in range(2400)]
    assert found(items, [sentence("task 7", 30), sentence(7)]) == {(1, 7)}


def test_a_passage_of_a_few_questions_counts():
    items = [sentence(f"passage {n // 5}", 30) for n in range(100)]
    assert found(items, [items[0]]) == {(0, n) for n in range(5)}


def test_short_and_repetitive_texts_are_not_judged():
    items = [
        "To be, or not to be, that is the question",
        "0 " * 200,
        "",
        sentence(1),
        "漢字" + "的" * 40,
    ]
    assert (indexed(items).weights > 0).tolist() == [False, False, False, True, False]


def test_other_numbers_are_another_text():
    rng = random.Random(0)
    tables = [" ".join(str(rng.randrange(100)) for _ in range(60)) for _ in range(2)]
    assert found(tables[:1], tables) == {(0, 0)}


def test_a_chinese_question_is_found():
    question = "小明有十二个苹果，他给了小红三个，又买了五个。请问他现在一共有多少个苹果？"
    assert found([question], ["今天的作业：" + question.replace("，", ",\n"), question[:15]]) == {
        (0, 0)
    }
