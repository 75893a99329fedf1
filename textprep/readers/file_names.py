"""What a path says without its file being opened: whether it is corpus, and of which split.

The same rules serve the files of a folder and the members of an archive.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from textprep.readers.formats import format_by_name
from textprep.readers.units import InputFile

MARKERS = re.compile(
    r"_success|_done|_temporary|_(started|committed)_.*|_(common_)?metadata|_delta_log"
    r"|__magic(_job-.*)?|dumpstatus\.json|cachedir\.tag"
    r"|__macosx|__pycache__|thumbs\.db|desktop\.ini|.*_\$folder\$|~\$.*"
    r"|.*([0-9a-f]{16}|\d\.\d+\.\d+)(_builder|\.incomplete_info)?\.lock",  # from `datasets`
    re.IGNORECASE | re.DOTALL,
)
CHECKSUMS = re.compile(
    r".*\.(crc|md5|sha\d*|sha\d+sum|md5sum)|(checksums?|(md5|sha\d+)sums?)(\.\w+)?"
    r"|.*-(md5|sha1)sums\.(txt|json)",  # as Wikipedia's dumps have
    re.IGNORECASE | re.DOTALL,
)
METADATA = re.compile(
    r"(readme|licen[cs]e|citation)(\.(md|txt|rst|cff))?"
    r"|(dataset_infos?|dataset_dict|state|metadata|manifest|croissant)\.json",
    re.IGNORECASE,
)
# In a tree of text files these are documents. Beside files of records they are not.
DESCRIPTIONS = re.compile(
    r"(readme|licen[cs]e|copying)([-_.][\w.-]{1,20})?"
    r"|(notice|copyright|citation|changelog|authors|contributing|datasheet|data(set)?_?card)"
    r"(\.\w+)?",
    re.IGNORECASE,
)
CODE = re.compile(
    r"\.(py[ixw]?|ipynb|[ch](pp|xx)?|cc|hh|cuh?|rs|go|java|kt|scala|cs|swift|m|r|rb|php|p[lm]"
    r"|lua|[cm]?[jt]sx?|vue|dart|hs|ml|exs?|clj|zig|(ba|z)?sh|ps1|bat|sql|html?|s?css|cmake|proto"
    r"|mdx?|markdown|rst|adoc|tex|toml|ya?ml|cfg|ini)$",
    re.IGNORECASE,
)
UNFINISHED = (".part", ".partial", ".crdownload", ".incomplete", ".aria2", "._copying_")
# Downloads and corpora go by these names. Under any other, markup is taken for the document.
PLAIN_TEXT_NAMES = re.compile(r"\.(txt|text|raw|tokens)(\.\w+)?$", re.IGNORECASE)

SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing"},
}
HELD_OUT = ("validation", "test")
EVAL = re.compile("(?<![a-z])eval(uation)?(?![a-z])")
ANY_SPLIT_WORD = re.compile("train|val|dev|test", re.IGNORECASE)  # most paths have none
FILLERS = {"split", "of", "set"}  # as in split=test, test-00000-of-00001 and test_set


# Whether a file is corpus


def why_not_looked_into(name: str) -> str | None:
    """For a folder or a file."""
    if name.startswith("."):
        return "hidden"
    return "a marker or system file" if MARKERS.fullmatch(name) else None


def why_not_read(name: str, describes_data: bool) -> str | None:
    """For a file. Deep in a tree of text files, a README is one more document."""
    if reason := why_not_looked_into(name):
        return reason
    if CHECKSUMS.fullmatch(name):
        return "a checksum"
    return "describes the dataset" if describes_data and METADATA.fullmatch(name) else None


def holds_records(name: str) -> bool:
    return format_by_name(name) not in (None, "text") and not METADATA.fullmatch(name)


def is_code(name: str) -> bool:
    """Whether a source tree would have it: code, its settings or its manual."""
    return bool(CODE.match(name, name.rfind(".")))


def is_description(path: str) -> bool:
    """Whether it is named like a README or a licence."""
    name = posixpath.basename(path)
    is_text = format_by_name(name) == "text" or not (format_by_name(name) or is_code(name))
    return bool(DESCRIPTIONS.fullmatch(name)) and is_text


class NamedSize(NamedTuple):
    name: str
    size: int


File = TypeVar("File", NamedSize, InputFile)


def is_source_tree(files: Sequence[File]) -> bool:
    """Whether most of them are code, by number and by size."""
    code = [file for file in files if is_code(file.name)]
    return 2 * len(code) > len(files) > 1 and 2 * total_size(code) > total_size(files)


def find_stray_texts(texts: list[File], records: list[File]) -> list[File]:
    """Text files in or above a folder of record files, and a few scripts or notes elsewhere."""
    text_bytes, record_bytes = total_size(texts), total_size(records)
    is_mostly_text = text_bytes > record_bytes and len(texts) > 2 * len(records)
    if not texts or is_mostly_text or text_bytes > 20 * record_bytes:
        return []
    folders = {folder for file in records for folder in _folders_of(file.name)}
    are_few = 20 * text_bytes <= record_bytes
    return [
        file
        for file in texts
        if posixpath.dirname(file.name) in folders
        or (are_few and not PLAIN_TEXT_NAMES.search(file.name))
    ]


def total_size(files: Sequence[File]) -> int:
    return sum(file.size for file in files)


def _folders_of(name: str) -> Iterator[str]:
    while name:
        yield (name := posixpath.dirname(name))


# Which split it belongs to


def splits_of(paths: Sequence[str]) -> list[str]:
    """As in `datasets`, "eval" means test, but only where other names have said their split."""
    splits = list(map(split_of, paths))
    if not any(splits):
        return splits
    pairs = zip(paths, splits, strict=True)
    return [split or ("test" if EVAL.search(path.lower()) else "") for path, split in pairs]


def split_of(path: str) -> str:
    """The first folder or file whose name is only a split decides. "" if nothing says.

    So `test/training_manual.txt` and `training_data/test.txt` are both test.
    """
    return (_plain_splits(path) or _mentioned_splits(path) or [""])[0]


def is_unclear(path: str) -> bool:
    """Whether a file of records has names that disagree, as `dev/train.json` has."""
    return len(set(_plain_splits(path))) > 1 and _kind_of(path) in ("records", "json")


def names_one_split(path: str) -> bool:
    return len(set(_plain_splits(path) or _mentioned_splits(path))) == 1


def _plain_splits(path: str) -> list[str]:
    """Those of its folders and its file whose names say nothing else, outermost first."""
    if not ANY_SPLIT_WORD.search(path):
        return []
    *folders, file = path.lower().split("/")
    names = [_words(name) - FILLERS for name in (*folders, file.partition(".")[0])]
    return [
        split
        for words in names
        for split, synonyms in SPLIT_WORDS.items()
        if words and words <= synonyms
    ]


def _mentioned_splits(path: str) -> list[str]:
    """Train first. The file's own name outweighs its folders'.

    A folder such as train_test_split/ says nothing.
    """
    if not ANY_SPLIT_WORD.search(path):
        return []

    def in_name(name: str) -> set[str]:
        return {split for split, synonyms in SPLIT_WORDS.items() if synonyms & _words(name)}

    *folders, file = path.lower().split("/")
    in_folders = (splits for splits in map(in_name, folders) if len(splits) == 1)
    found = in_name(file) or set().union(*in_folders)
    return [split for split in SPLIT_WORDS if split in found]


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name))


def _kind_of(path: str) -> str:
    if is_code(path):
        return "code"
    if path.lower().endswith(".json"):  # which a source tree has for its settings and its tests
        return "json"
    has_records = format_by_name(path) not in (None, "text") or ".tar" in path[-8:]
    return "records" if has_records else "text"


class SplitHints(NamedTuple):
    """All that a path shows of its split. A corpus has few different ones."""

    kind: str
    split: str = ""
    is_plain: bool = False  # whether a folder or the file has no other name
    is_file_name: bool = False  # whether the file has none


def split_hints_of(path: str) -> SplitHints:
    kind = _kind_of(path)
    if not ANY_SPLIT_WORD.search(path):
        return SplitHints(kind)
    folder, _, name = path.rpartition("/")
    # Neither train.py nor "The Turing Test.txt" is named for a split.
    if kind == "code" or (kind == "text" and " " in name):
        path, name = f"{folder}/", ""
    split = split_of(path) or ("test" if EVAL.search(path.lower()) else "")
    return SplitHints(kind, split, bool(_plain_splits(path)), _plain_splits(name) == [split])


def infer_splits(counts: Counter[SplitHints]) -> dict[SplitHints, str]:
    """Without --split: the split that each kind of path stands for among the others, or ""."""
    kinds, named = Counter[str](), Counter[str]()
    for hints, count in counts.items():
        kinds[hints.kind] += count
        named[hints.split] += count
    # Code that all lies in train/ and test/, but for a script or two, is a dataset of code.
    is_mostly_code = 2 * kinds["code"] > counts.total()
    is_program = is_mostly_code and 10 * counts[SplitHints("code")] > named["train"]
    is_mostly_named = 2 * named[""] <= counts.total()

    def is_meant(hints: SplitHints) -> bool:
        if is_program:
            return hints.kind == "records" or hints.is_file_name
        return hints.kind in ("records", "json") or hints.is_plain or is_mostly_named

    return {hints: hints.split if is_meant(hints) else "" for hints in counts}


def seems_held_out(hints: SplitHints, splits: dict[SplitHints, str]) -> bool:
    """Whether it is named as validation or test data, beside files that are not."""
    is_named = splits[hints] in HELD_OUT and (hints.is_plain or "train" in splits.values())
    return is_named and not set(splits.values()) <= set(HELD_OUT)
