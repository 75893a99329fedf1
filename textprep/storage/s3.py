"""S3's own requests, for what fsspec has no word for."""

from typing import Any

from textprep.storage.failures import answer_in
from textprep.storage.remote import RemoteStore, retried

NOT_ALLOWED = (400, 403, 404, 405, 501)


class S3:
    def __init__(self, url: str) -> None:
        self.store = RemoteStore(url)

    def place(self, path: str) -> tuple[str, str]:
        """The bucket and the key."""
        bucket, _, key = self.store.key(path).partition("/")
        return bucket, key

    def call(self, method: str, path: str, **arguments: object) -> Any:
        """One try."""
        bucket, key = self.place(path)
        return self.store.fs.call_s3(method, Bucket=bucket, Key=key, **arguments)

    def if_allowed(self, method: str, **arguments: object) -> Any:
        """Retried. None if the server lacks this request, or our role may not make it."""

        def attempt() -> Any:
            try:
                return self.store.fs.call_s3(method, **arguments)
            except OSError as error:
                if answer_in(error).status in NOT_ALLOWED:
                    return None
                raise

        return retried(attempt)
