"""The names that are not corpus, in a folder or in an archive."""

import re

from textprep.readers.formats import format_by_name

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


def holds_records(name: str) -> bool:
    return format_by_name(name) not in (None, "text") and not METADATA.fullmatch(name)


def is_code(name: str) -> bool:
    """Whether a source tree would have it: code, its settings or its manual."""
    return bool(CODE.match(name, name.rfind(".")))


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
