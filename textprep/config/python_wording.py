"""Messages are written with flags. On their way out to Python, the flags become keywords."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from textprep.config.base import choices_of, is_switch
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob, CurateJob, TrainBpeJob
from textprep.config.rules import RULES
from textprep.errors import TextprepError

FIELDS = CurateJob.model_fields | BuildJob.model_fields
FIELDS |= EvalSamplesJob.model_fields | TrainBpeJob.model_fields
OTHER_FLAGS = {"help": "The function's help()", "preset": "preset", "mode": "mode"}
# Values that messages give to settings which take any name.
EXAMPLES = {
    "allowed_special": ("all",),
    "encoding": ("cp1252",),
    "format": ("npy", "parquet", "megatron", "nanotron", "llmc", "bin", "jsonl"),
    "input_format": ("json", "text"),
    "quality": tuple(RULES),
    "split": ("train", "all"),
}
# What stands in quotes is the user's own text or a whole command, and stays as it is.
QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`)"""
FLAG = r"(?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?![\w/-]|\.\w)"
NEXT_WORD = r"(?: (?P<word>(?:\w|(?<=\w)-|(?<=\d),(?=\d))+)|(?P<space> )(?='[^']*'\.))?"
QUOTED_OR_FLAG = re.compile(f"{QUOTED}|{FLAG}{NEXT_WORD}")


def with_keywords(message: str, renamed: Mapping[str, str] = {}) -> str:
    """`Use --pack pad, or --no-eos.` becomes `Use pack='pad', or eos=False.`"""

    def reworded(match: re.Match[str]) -> str:
        name, word = (match["flag"] or "").replace("-", "_"), match["word"]
        rest = f" {word}" if word else match["space"] or ""
        if name in OTHER_FLAGS:
            return OTHER_FLAGS[name] + rest
        if (switch := name.removeprefix("no_")) in FIELDS and is_switch(FIELDS[switch].annotation):
            # "--eos cannot be 'maybe'" is about the setting, and not about one of its values.
            return name + rest if word == "cannot" else f"{switch}={switch == name}{rest}"
        if name not in FIELDS:
            return match[0]
        keyword = renamed.get(name, name)
        if match["space"]:  # a quoted value ends the sentence
            return f"{keyword}="
        if word and word.replace(",", "").isdigit():
            return f"{keyword}={word.replace(',', '_')}"
        if word and word in EXAMPLES.get(name, choices_of(FIELDS[name].annotation)):
            return f"{keyword}={word!r}"
        return keyword + rest

    return QUOTED_OR_FLAG.sub(reworded, message)


@contextmanager
def naming_keywords(**renamed: str) -> Iterator[None]:
    """Decorates what users call. `renamed` has the settings that it takes under another name."""
    try:
        yield
    except TextprepError as error:
        error.with_flags = error.with_flags or str(error)
        if (message := with_keywords(error.with_flags, renamed)) != str(error):
            error.args = (message,)
        raise
