"""Files that textprep does not read, known well enough to say what they are."""

import codecs
import re

from textprep.readers.problems import BadFile

UNPACK = "Unpack it, and name the files inside."
RECOMPRESS = "Unpack it, or compress it with gzip, zstd, bzip2 or xz."
CONVERT = "Write its text as Parquet or JSON Lines."

# These starts are long enough to need no other sign.
SURE_STARTS = [
    (rb"PK\x03\x04", "a zip archive or an Office file", UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a", "a 7z or rar archive", UNPACK),
    (rb"\x04\x22\x4d\x18", "compressed with lz4", RECOMPRESS),
    (rb"%PDF-\d", "a PDF", "Extract its text first."),
    (rb"version https://git-lfs", "a Git LFS pointer", "Run: git lfs pull"),
]
# Text may start like these, so they count only in a file that is not text.
STARTS = [
    (rb"\x02\x21\x4c\x18", "compressed with lz4", RECOMPRESS),
    (rb"\xff\x06\0\0(sNaPpY|S2sTwO)|\x82SNAPPY", "compressed with Snappy", RECOMPRESS),
    (rb"LZIP\x01", "compressed with lzip", RECOMPRESS),
    (rb"\x89LZO", "compressed with lzop", RECOMPRESS),
    (rb"\x1f\x9d", "compressed with Unix compress", RECOMPRESS),
    (rb"\x5d\0\0[^\0]|\x5d\0\0\0[\x01-\x08]", "compressed with raw LZMA", RECOMPRESS),
    (rb"\x78[\x01\x9c\xda]", "compressed with zlib (deflate)", RECOMPRESS),
    (rb"Obj\x01", "an Avro file", CONVERT),
    (rb"ORC", "an ORC file", CONVERT),
    (rb"SEQ[\x04-\x06]", "a Hadoop SequenceFile", CONVERT),
    (rb"SQLite format 3\0", "an SQLite database", CONVERT),
    (rb"\x89HDF", "an HDF5 file", CONVERT),
    (rb"\xd0\xcf\x11\xe0", "an Office file", CONVERT),
    (rb"ZIM\x04", "a ZIM archive", CONVERT),
    (rb"\x80[\x04\x05]\x95", "a Python pickle, which could run code", CONVERT),
    (rb"\x93NUMPY", "a NumPy array, such as a shard of tokens", "Name the text that it came from."),
]
# These have no start of their own.
SUFFIXES = {
    "br": ("compressed with Brotli", RECOMPRESS),
    "snappy": ("compressed with Hadoop's Snappy", RECOMPRESS),
    "lz4": ("compressed with Hadoop's lz4", RECOMPRESS),
    "deflate": ("compressed with deflate", RECOMPRESS),
    "lzo_deflate": ("compressed with LZO", RECOMPRESS),
    "tfrecord": ("a TFRecord file", CONVERT),
    "tfrecords": ("a TFRecord file", CONVERT),
    "mds": ("a shard of MosaicML's MDS format", CONVERT),
    "lance": ("a file of a Lance table", CONVERT),
}
BYTES_LOOKED_AT = 1024


def refuse_by_start(head: bytes) -> None:
    for start, what, fix in SURE_STARTS:
        if re.match(start, head):
            raise BadFile(f"it is {what}", fix)


def refuse_binary(name: str, head: bytes, decoded: bytes) -> None:
    """`decoded` is `head` in UTF-8, as far as its encoding allows."""
    if _is_text(decoded[:BYTES_LOOKED_AT]):
        return
    for start, what, fix in STARTS:
        if re.match(start, head):
            raise BadFile(f"it is {what}", fix)
    # Text in another encoding has no control bytes, and keeps the advice to name that encoding.
    if (known := SUFFIXES.get(name.lower().rpartition(".")[2])) and re.search(rb"[\0-\x08]", head):
        raise BadFile(f"it is {known[0]}", known[1])


def _is_text(data: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return False
    return b"\0" not in data
