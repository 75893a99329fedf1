"""What a storage library's exception means: whether to try again, and what to tell the user.

Each library keeps the server's answer in another place, so `answer_in` digs it out.
"""

import errno
import http.client
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from textprep.errors import StorageError, StorageFailing, TextprepError, Unreachable, UsageError
from textprep.redaction import escaped
from textprep.storage.paths import is_local, shown
from textprep.storage.rate_limit import Patience, StillLimited

T = TypeVar("T")

RETRY_WAITS = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)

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


class HttpAnswer(NamedTuple):
    status: int
    headers: Mapping[str, str]  # by lower-case name
    s3_code: str = ""


def retry(request: Callable[[], T]) -> T:
    """Waits for a rate limit have a bound of their own, and use up no retry."""
    waits, patience = iter(RETRY_WAITS), Patience()
    while True:
        try:
            return request()
        except Exception as error:
            if (answer := answer_in(error)).status == 429:
                patience.wait(answer.headers)
            elif is_transient(error) and (wait := next(waits, None)) is not None:
                time.sleep(wait * random.uniform(0.5, 1.5))
            else:
                raise


@contextmanager
def report_errors(action: str, path: str) -> Iterator[None]:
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


def answer_in(error: Exception) -> HttpAnswer:
    """The HTTP answer behind an error. Its status is 0 if there was none."""
    boto = getattr(error.__cause__, "response", None)  # s3fs
    if isinstance(boto, dict):
        about = boto.get("ResponseMetadata", {})
        code = boto.get("Error", {}).get("Code") or "unknown"
        return HttpAnswer(about.get("HTTPStatusCode", 0), about.get("HTTPHeaders", {}), code)
    if isinstance(error, OSError) and str(error).startswith("Forbidden: "):  # gcsfs
        return HttpAnswer(403, {})
    holder: Any = getattr(error, "response", error)
    for name in ("status_code", "status", "code"):  # httpx, aiohttp, gcsfs
        if isinstance(status := getattr(holder, name, None), int):
            headers = getattr(holder, "headers", None) or {}
            return HttpAnswer(status, {key.lower(): value for key, value in headers.items()})
    return HttpAnswer(0, {})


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
