"""Files on a web server, whose sizes and ranges must both count the same bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

from fsspec.asyn import sync

from textprep.storage import remote
from textprep.storage.download import Download
from textprep.storage.failures import answer_in
from textprep.storage.remote import RemoteStore, retried


class WebStore(RemoteStore):
    def _info(self, path: str) -> Any:
        try:
            info = self.fs.info(path)
        except FileNotFoundError as error:
            # fsspec reports every failure so: also a 401, a 429 or a lost connection.
            cause = error.__cause__
            if isinstance(cause, Exception) and answer_in(cause).status not in (404, 410):
                raise cause from None
            raise
        if info["size"] is None:  # a file that is stored with gzip has a size only in that form
            return info | {"size": sync(self.fs.loop, self._gzipped_size, path), "gzipped": True}
        return info

    async def _gzipped_size(self, path: str) -> int | None:
        session, options = await self.fs.set_session(), self.fs.kwargs | self._accepting("gzip")
        async with session.get(self.fs.encode_url(path), **options) as response:
            response.raise_for_status()
            is_gzipped = response.headers.get("Content-Encoding") in ("gzip", "x-gzip")
            return response.content_length if is_gzipped else None

    def _accepting(self, encoding: str) -> dict[str, Any]:
        headers = self.fs.kwargs.get("headers", {}) | {"Accept-Encoding": encoding}
        return {"headers": headers, "auto_decompress": encoding == "identity"}

    def opener(self, path: str, size: int) -> Callable[[], BinaryIO]:
        """A gzipped file comes as it is stored. Its reader sees that from the first bytes."""
        encoding = "gzip" if retried(lambda: self._info(path)).get("gzipped") else "identity"
        fetch = partial(self._fetch, path, **self._accepting(encoding))
        return Download(path, size, fetch, remote.REQUEST_BYTES).open

    def read(self, path: str, start: int, end: int | None) -> bytes:
        return self._fetch(path, start, end, **self._accepting("identity"))
