"""What a storage library's exception means. Each library keeps the server's answer elsewhere."""

import errno
import http.client
from collections.abc import Mapping
from typing import Any, NamedTuple

from textprep.errors import TextprepError, Unreachable, UsageError

FINAL_ERRORS = (
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    NotImplementedError,
    ValueError,
    TypeError,
    TextprepError,
)
# S3 answers these with 400.
S3_BAD_TOKENS = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
# In the names of what botocore, google-auth and azure raise when they have no valid login.
LOGIN_WORDS = ("Credential", "RefreshError", "TokenRetrieval", "SSOToken", "Authentication")


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]  # by lower-case name
    s3_code: str = ""


def answer_in(error: Exception) -> Answer:
    """The HTTP answer behind an error. Its status is 0 if there was none."""
    boto = getattr(error.__cause__, "response", None)  # s3fs
    if isinstance(boto, dict):
        about = boto.get("ResponseMetadata", {})
        code = boto.get("Error", {}).get("Code") or "unknown"
        return Answer(about.get("HTTPStatusCode", 0), about.get("HTTPHeaders", {}), code)
    if isinstance(error, OSError) and str(error).startswith("Forbidden: "):  # gcsfs
        return Answer(403, {})
    holder: Any = getattr(error, "response", error)
    for name in ("status_code", "status", "code"):  # httpx, aiohttp, gcsfs
        if isinstance(status := getattr(holder, name, None), int):
            headers = getattr(holder, "headers", None) or {}
            return Answer(status, {key.lower(): value for key, value in headers.items()})
    return Answer(0, {})


def needs_login(error: Exception) -> bool:
    answer = answer_in(error)
    return (
        answer.status in (401, 403)
        or answer.s3_code in S3_BAD_TOKENS
        or answer.headers.get("x-error-code") == "RepoNotFound"  # as a private one seems to be
        or isinstance(error, PermissionError)
        or any(word in type(error).__name__ for word in LOGIN_WORDS)
    )


def is_transient(error: Exception) -> bool:
    answer = answer_in(error)
    # Some of S3's 400s and 409s pass, and s3fs tells which by the error's type.
    if 400 <= answer.status < 500 and not answer.s3_code:
        return answer.status in (408, 429)
    return not (
        needs_login(error)
        or isinstance(error, FINAL_ERRORS)
        or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EINVAL)
        or type(error).__name__ == "OfflineModeIsEnabled"
    )


def hub_failure(cause: object) -> type[UsageError]:
    """For a download that failed. The Hub's library gives this name to a Hub that is away."""
    return Unreachable if type(cause).__name__ == "LocalEntryNotFoundError" else UsageError


def cause_of(error: Exception) -> str:
    """In one line. The HTTP libraries' own texts are long, and quote signed URLs."""
    answer = answer_in(error)
    if answer.status >= 400 and answer.headers and not answer.s3_code:
        reason = answer.headers.get("x-error-message") or http.client.responses.get(answer.status)
        text = f"the server answered {answer.status}, {reason or 'an error'}"
    else:
        text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split()).rstrip(".")
