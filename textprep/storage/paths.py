"""Paths and URLs as plain strings, and how they appear in messages."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from textprep.errors import StorageError, StorageFailing, TextprepError
from textprep.redaction import escaped, public_url
from textprep.storage.failures import cause_of, is_transient, needs_login
from textprep.storage.rate_limit import StillLimited

URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*::)*[A-Za-z][A-Za-z0-9+.-]*://")  # fsspec chains by ::
CACHE_LAYERS = re.compile(r"^((simple|file|block)cache::)+(?=\w+://)")  # we keep what we fetch
HUB_COMMIT = re.compile(r"hf://((datasets|models|spaces)/)?[^/@]+/[^/@]+@[0-9a-f]{40}(/|$)")
FIXES = {
    errno.ENOSPC: "Free some space and run the command again: finished work is kept.",
    errno.EDQUOT: "Free some space and run the command again: finished work is kept.",
    errno.EROFS: "Choose a writable place.",
}
PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN)  # as on a network disk
HUB_LOGIN = (
    "If the dataset is private or gated, log in with `hf auth login` or HF_TOKEN, on every node, "
    "and ask for access on its page."
)
S3_LOGIN = (
    "Log in, on every node, with credentials that have access: `aws sso login`, "
    "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
)
GCS_LOGIN = (
    "Log in, on every node, with credentials that have access: "
    "`gcloud auth application-default login`, or GOOGLE_APPLICATION_CREDENTIALS."
)
WEB_LOGIN = (
    "Log in through the URL: sign it afresh, or put USER:PASSWORD@ before its host. "
    "Name a file on the Hugging Face Hub by its hf:// URL."
)
LOGINS = {
    "hf": HUB_LOGIN,
    **dict.fromkeys(["s3", "s3a"], S3_LOGIN),
    **dict.fromkeys(["gs", "gcs"], GCS_LOGIN),
    **dict.fromkeys(["http", "https"], WEB_LOGIN),
}


class MissingFile(StorageError):
    pass


def is_local(path: str) -> bool:
    return not URL.match(path)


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


@contextmanager
def reporting(action: str, path: str) -> Iterator[None]:
    """Turn whatever a storage library raises into one message."""
    try:
        yield
    except TextprepError:
        raise
    except FileNotFoundError:
        raise MissingFile(f"Cannot {action} {shown(path)}: no such file or folder.") from None
    except Exception as error:
        if is_local(path) and not isinstance(error, OSError):
            raise
        cause = escaped(cause_of(error).replace(path, shown(path)))
        message = f"Cannot {action} {shown(path)}: {cause}. {_fix(error, path)}"
        passes = getattr(error, "errno", None) in PASSING if is_local(path) else is_transient(error)
        raise (StorageFailing if passes else StorageError)(message) from None


def _fix(error: Exception, path: str) -> str:
    protocol = "" if is_local(path) else path.partition(":")[0]
    if needs_login(error):
        return LOGINS.get(protocol, "Check your permissions and credentials.")
    if isinstance(error, StillLimited):
        return (
            "Run the command again later, logged in or with fewer --workers: finished work is kept."
        )
    if type(error).__name__ == "RevisionNotFoundError":
        return "Check the branch, tag or commit."
    number = getattr(error, "errno", None) or 0
    return FIXES.get(number, "Check the storage and run the command again.")
