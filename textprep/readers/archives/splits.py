"""An archive that holds several splits is listed as one file for each, such as `data.tar#test`.

Only a pass through all of an archive gives its members' names, and the driver makes that pass at
every run. So it looks into a few archives at most, and on past their first members only if one of
those names a split. Workers notice splits that it has missed, and the job is then refused.
"""

import re
import zlib

from msgspec.structs import replace

from textprep import storage
from textprep.config.sections import Corpus
from textprep.readers.archives.members import members_of
from textprep.readers.detection import TAR, detect
from textprep.readers.problems import BadFile
from textprep.readers.split_names import names_one_split, signs_of
from textprep.readers.text_files import is_description
from textprep.readers.units import InputFile
from textprep.storage.paths import reporting

TAR_NAME = re.compile(r"\.(tar(\.\w+)?|tgz|tbz2|txz|tzst)$", re.IGNORECASE)
MOST_ARCHIVES, MOST_BYTES = 16, 4_000_000_000
FIRST_MEMBERS, FIRST_BYTES = 100, 16 << 20


def member_paths(files: list[InputFile], settings: Corpus) -> dict[str, list[str]]:
    """By an archive's name: the path of each member, or "" for one that is no document."""
    archives = [
        file for file in files if TAR_NAME.search(file.name) and not names_one_split(file.name)
    ]
    if len(archives) > MOST_ARCHIVES or sum(file.size for file in archives) > MOST_BYTES:
        return {}
    return {file.name: _paths_in(file, settings) for file in archives}


def _paths_in(file: InputFile, settings: Corpus) -> list[str]:
    paths, size, names_a_split = list[str](), 0, False
    try:
        with reporting("read", file.path), storage.opener(file.path, file.size)() as stream:
            kind, _, content = detect(file.name, stream, settings)
            for member in members_of(content) if kind.format == TAR else ():
                split = signs_of(member.name).split
                is_other = member.why_not_corpus() or (is_description(member.name) and not split)
                paths.append("" if is_other else f"{file.name}/{member.name}")
                names_a_split |= bool(split and not is_other)
                size += member.size
                if not names_a_split and (len(paths) > FIRST_MEMBERS or size > FIRST_BYTES):
                    break
    except BadFile:  # reading will report it
        return []
    return paths if names_a_split else []


def parts_of(file: InputFile, paths: list[str], splits: list[str]) -> dict[str, InputFile]:
    """By split. `splits` has that of each path. Any other file is its own only part."""
    if len(splits) == 1:
        return {splits[0]: file}
    found = dict.fromkeys(split for path, split in zip(paths, splits, strict=True) if path)
    rest = "train" if "train" in found else next(iter(found))
    splits = [split if path else rest for path, split in zip(paths, splits, strict=True)]
    if len(found) == 1:
        return {rest: file}
    return {
        part: replace(
            file,
            name=f"{file.name}#{part or 'train'}",
            members=zlib.compress(bytes(split == part for split in splits)),
        )
        for part in found
    }
