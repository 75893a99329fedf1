"""What a file is, by its first bytes. Names mislead: a tokenizer.model can be three things."""

import re

from textprep.errors import DataError

# A message of pieces, whose first has a text and then a score or a type.
SENTENCEPIECE = re.compile(rb"\n.\n.{2,128}[\x15\x18]", re.DOTALL)
RANK_LINE = re.compile(rb"\s*[A-Za-z0-9+/=]{4,}[ \t]+\d+[ \t]*(?:[\r\n]|\Z)")

NAME_THE_SOURCE = "Give --tokenizer the Hub name or the tokenizer.json of the model"
GGUF = f"a GGUF model, whose copy of the tokenizer only llama.cpp runs. {NAME_THE_SOURCE}."
FOREIGN = {
    rb"version https://git-lfs": (
        "a Git LFS pointer, not the file itself. Install Git LFS and run `git lfs pull`."
    ),
    rb"(?i)\s*<(?:!doctype )?html": "a web page, not the file itself. Download the raw file.",
    rb"GGUF.\0\0\0": GGUF,
    rb'(?s).{4}\0{4}\{"': f"a model's weights, which hold no tokenizer. {NAME_THE_SOURCE}.",
    rb"\x80[\x02-\x05]": (
        "a pickle, which can run code, so textprep does not load it. "
        "Save the tokenizer as a tokenizer.json or a rank file."
    ),
    rb"PK\x03\x04|\x1f\x8b|(?s:.{257})ustar *\0": (
        "an archive. Unpack it, and give --tokenizer the tokenizer's file or folder."
    ),
    rb"<\w+>\t0\r?\n": (
        "SentencePiece's list of pieces, which cannot encode. Give --tokenizer its .model file."
    ),
}


def is_sentencepiece(head: bytes) -> bool:
    return bool(SENTENCEPIECE.match(head))


def is_rank_file(head: bytes) -> bool:
    return bool(RANK_LINE.match(head))


def refuse_foreign(shown: str, head: bytes) -> None:
    """Raise for the files that are often taken for a tokenizer."""
    for signature, what in FOREIGN.items():
        if re.match(signature, head):
            raise DataError(f"{shown} is {what}")
