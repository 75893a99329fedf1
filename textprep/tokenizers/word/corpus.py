"""Gets a word tokenizer's corpus: reads it, squeezes it and takes an excerpt."""

import os
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import urlopen

from textprep import storage
from textprep.cleaning import squeeze
from textprep.errors import DataError, StorageError, UsageError
from textprep.tokenizers.base import utf8


def read_file(path: str | os.PathLike[str]) -> str:
    place = storage.absolute(path)
    text = _decoded(storage.read(place), storage.shown(place))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_url(url: str, timeout: float) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(f"{url} is not an http or https URL. For a file, use from_file.")
    try:
        with urlopen(url, timeout=timeout) as response:
            data = response.read()
    except HTTPError as error:
        error.close()
        raise StorageError(f"{url} answered {error.code} {error.reason}. Check the URL.") from None
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise StorageError(f"Cannot fetch {url}: {cause}. Check the URL and the network.") from None
    return _decoded(data, url)


def _decoded(data: bytes, place: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise DataError(
            f"{place} is not valid UTF-8 at byte {error.start}. Convert it to UTF-8."
        ) from None


def squeezed(text: str) -> str:
    return squeeze.clean([utf8(text)])[0].decode()


def excerpt(text: str, start: str | None = "THE SONNETS", end: str | None = "THE END") -> str:
    """What lies between the first `start` and the first `end` after it. None leaves a side open."""
    if "" in (start, end):
        raise UsageError("A marker is empty. Give some text, or None to leave that side open.")
    if start is not None:
        _, found, text = text.partition(start)
        if not found:
            raise DataError(f"The start marker {start!r} is not in the text. Check the marker.")
    if end is not None:
        text, found, _ = text.partition(end)
        if not found:
            where = "the text" if start is None else f"the text after {start!r}"
            raise DataError(f"The end marker {end!r} is not in {where}. Check the marker.")
    return text
