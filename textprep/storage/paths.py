"""Paths and URLs as plain strings, what a listing says of one, and how it appears in a message."""

import os
import re
from typing import Literal, NamedTuple

from textprep.redaction import escaped, public_url

URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*::)*[A-Za-z][A-Za-z0-9+.-]*://")  # fsspec chains by ::
CACHE_LAYERS = re.compile(r"^((simple|file|block)cache::)+(?=\w+://)")  # we keep what we fetch
HUB_COMMIT = re.compile(r"hf://((datasets|models|spaces)/)?[^/@]+/[^/@]+@[0-9a-f]{40}(/|$)")
S3_URLS, GCS_URLS = ("s3://", "s3a://"), ("gs://", "gcs://")


class Entry(NamedTuple):
    path: str
    kind: Literal["file", "folder", "broken link", "special file"]
    size: int = 0
    stamp: str | None = None
    """Changes whenever the content may have. None where the storage cannot tell."""
    settled: bool = True
    """False while another write could still leave the stamp as it is."""
    identity: tuple[int, int] | None = None
    """Equal for two paths that lead to one file or folder."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def is_local(path: str) -> bool:
    return not URL.match(path)


def is_on_s3(path: str) -> bool:
    return path.startswith(S3_URLS)


def never_changes(path: str) -> bool:
    """Whether the path lies in a commit on the Hugging Face Hub, so that a second look is idle."""
    return bool(HUB_COMMIT.match(path))


def absolute(path: str | os.PathLike[str]) -> str:
    """The spelling that means the same on a worker with another working folder."""
    path = CACHE_LAYERS.sub("", os.fspath(path)).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


def shown(path: str) -> str:
    """A path for a message: short, on one line, valid Unicode and free of secrets."""
    if is_local(path):
        with_slash = os.path.join(os.getcwd(), "")
        path = path.removeprefix(with_slash) if len(with_slash) > 1 else path
        path = os.fsencode(path).decode(errors="backslashreplace")
        # A URL that was taken for a path, as by pathlib, has lost a slash.
        url = re.sub(r":/(?!/)", "://", path)
        return escaped(path if public_url(url) == url else public_url(url))
    return escaped(public_url(path))
