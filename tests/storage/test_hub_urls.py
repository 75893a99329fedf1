import pytest

from textprep import storage

COMMIT = "0123456789abcdef" * 2 + "01234567"


@pytest.mark.parametrize(
    ("path", "is_fixed"),
    [
        (f"hf://datasets/org/corpus@{COMMIT}/data/a.jsonl", True),
        (f"hf://datasets/org/corpus@{COMMIT}", True),
        (f"hf://datasets/org/corpus@{COMMIT}-draft/a.jsonl", False),
        (f"hf://datasets/org/corpus/copy@{COMMIT}/a.jsonl", False),
        (f"hf://buckets/org/corpus@{COMMIT}/a.jsonl", False),
        ("hf://datasets/org/corpus@main/a.jsonl", False),
        (f"s3://org/corpus@{COMMIT}/a.jsonl", False),
    ],
)
def test_only_a_commit_never_changes(path, is_fixed):
    assert storage.never_changes(path) == is_fixed
