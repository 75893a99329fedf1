"""Google Cloud Storage and S3, and uploads to S3 that can be called off until the last moment."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, TypeAlias

from textprep.hashing import Buffer
from textprep.storage.failures import answer_in, needs_login, retry
from textprep.storage.paths import Entry
from textprep.storage.remote import RemoteStore, entry_of

NOT_ALLOWED = (400, 403, 404, 405, 501)
PART_BYTES = 50 << 20  # this and the next are as s3fs has them
PARTS_AT_ONCE = 10
Listing: TypeAlias = Iterator[tuple[str, dict[str, Any]]]  # names, with what fsspec says of each

# Else gcsfs prints a traceback for each refusal, above our message.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


class BucketStore(RemoteStore):
    """Its keys only look like paths. Every object is in one folder's listing."""

    def status(self, path: str) -> Entry | None:
        entry = super().status(path)
        if entry and _is_empty_file(entry) and self.is_folder(path):
            return Entry(path, "folder")
        return entry

    def is_folder(self, path: str) -> bool:
        try:
            return any(self._listing(f"{path}/"))
        except Exception as error:
            if needs_login(error):  # one may be allowed to read an object, and not to list
                return False
            raise

    def children(self, folder: str) -> list[Entry]:
        entries = list(self._entries(f"{folder}/"))
        folders = {entry.path for entry in entries if entry.kind == "folder"}
        # Hadoop and consoles mark a folder with an empty object of its name.
        return [entry for entry in entries if not (_is_empty_file(entry) and entry.path in folders)]

    def _entries(self, prefix: str) -> Iterator[Entry]:
        for name, info in self._listing(prefix):
            if name:
                yield entry_of(prefix + name, info)
            elif info["type"] == "directory":  # as on a disk, `in//x` lies in `in`
                yield from self._entries(f"{prefix}/")

    def _listing(self, prefix: str) -> Listing:
        """What follows a prefix that ends in one slash or more, up to the next slash."""
        folder = prefix.rstrip("/")
        with suppress(FileNotFoundError):
            yield from self._list_prefix(self.key(folder), prefix[len(folder) :])

    def _list_prefix(self, folder: str, slashes: str) -> Listing:
        raise NotImplementedError


def _is_empty_file(entry: Entry) -> bool:
    return entry.kind == "file" and entry.size == 0


class GcsStore(BucketStore):
    def opener(self, path: str, size: int) -> Callable[[], BinaryIO]:
        # An object with `Content-Encoding: gzip` has its size and ranges only as it is stored. GCS
        # unpacks it for a client that takes no gzip, and aiohttp would for one that does.
        session = self.fs.session_kwargs
        headers = session.get("headers", {}) | {"Accept-Encoding": "gzip"}
        as_stored = session | {"headers": headers, "auto_decompress": False}
        return RemoteStore(path, session_kwargs=as_stored).opener(path, size)

    def _list_prefix(self, folder: str, slashes: str) -> Listing:
        self.fs.invalidate_cache()
        for info in retry(lambda: self.fs.ls(folder, detail=True, prefix=slashes[1:])):
            if _bare_key(info["name"]) != _bare_key(folder):
                yield info["name"].rpartition("/")[2], info
            elif info["type"] == "directory":  # else `ls` found no folder, and gave the object
                yield "", info


def _bare_key(name: str) -> str:
    """gcsfs strips the slashes from both ends of a folder's key."""
    return name.partition("/")[2].strip("/")


class S3Store(BucketStore):
    def _list_prefix(self, folder: str, slashes: str) -> Listing:
        """s3fs's own `ls` strips the slashes that tell these prefixes apart."""
        bucket, key, _ = self.fs.split_path(folder)
        prefix = key + slashes if key else slashes[1:]
        query = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/"}
        while True:
            page = retry(partial(self.fs.call_s3, "list_objects_v2", **query))
            for found in page.get("CommonPrefixes", []):
                yield found["Prefix"][len(prefix) : -1], {"type": "directory"}
            for found in page.get("Contents", []):
                yield found["Key"][len(prefix) :], found | {"type": "file", "size": found["Size"]}
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def place(self, path: str) -> dict[str, str]:
        """As S3's own requests name an object."""
        bucket, _, key = self.key(path).partition("/")
        return {"Bucket": bucket, "Key": key}

    def call(self, method: str, path: str, **arguments: object) -> Any:
        """One try of a request that fsspec has no word for."""
        return self.fs.call_s3(method, **self.place(path), **arguments)

    def if_allowed(self, method: str, **arguments: object) -> Any:
        """Retried. None if the server lacks this request, or our role may not make it."""

        def attempt() -> Any:
            try:
                return self.fs.call_s3(method, **arguments)
            except OSError as error:
                if answer_in(error).status in NOT_ALLOWED:
                    return None
                raise

        return retry(attempt)


def upload_together(files: Mapping[str, Sequence[Buffer]], check: Callable[[], None]) -> None:
    """Send the files, call `check`, and only then let them appear."""
    uploads = [_Upload(path, buffers) for path, buffers in files.items()]
    try:
        with ThreadPoolExecutor(len(uploads)) as pool:
            list(pool.map(_Upload.send, uploads))
            check()
            list(pool.map(_Upload.complete, uploads))
    except FileNotFoundError:
        check()  # an upload that has gone was most likely aborted, and this says why
        raise
    finally:
        for upload in uploads:
            upload.abort()


def abort_uploads(folder: str, is_ours: Callable[[str], bool]) -> None:
    """As far as the server lets us. `is_ours` gets each one's path below `folder`."""
    s3 = S3Store(folder)
    bucket, key = s3.place(folder).values()
    prefix = f"{key}/" if key else ""
    for upload in list(_unfinished(s3, bucket, prefix)):
        if is_ours(upload["Key"].removeprefix(prefix)):
            which = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
            s3.if_allowed("abort_multipart_upload", Bucket=bucket, **which)


def _unfinished(s3: S3Store, bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
    after: dict[str, str] = {}
    while page := s3.if_allowed("list_multipart_uploads", Bucket=bucket, Prefix=prefix, **after):
        yield from page.get("Uploads", [])
        if not page.get("IsTruncated"):
            return
        after = {
            "KeyMarker": page.get("NextKeyMarker", ""),
            "UploadIdMarker": page.get("NextUploadIdMarker", ""),
        }


class _Upload:
    """A multipart upload. Until it is completed it is unseen, and anyone can abort it."""

    def __init__(self, path: str, buffers: Sequence[Buffer]) -> None:
        self.s3, self.path, self.buffers = S3Store(path), path, buffers
        self.id: str | None = None  # while it is unfinished

    def send(self) -> None:
        if not (made := self.s3.if_allowed("create_multipart_upload", **self.s3.place(self.path))):
            return
        self.id, data = made["UploadId"], b"".join(self.buffers)

        def send_part(start: int) -> dict[str, object]:
            number, body = start // PART_BYTES + 1, data[start : start + PART_BYTES]
            answer = retry(lambda: self._call("upload_part", PartNumber=number, Body=body))
            return {"PartNumber": number, "ETag": answer["ETag"]}

        with ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
            self.parts = list(pool.map(send_part, range(0, len(data) or 1, PART_BYTES)))

    def complete(self) -> None:
        if not self.id:  # the server has no multipart uploads
            data = b"".join(self.buffers)
            retry(lambda: self.s3.call("put_object", self.path, Body=data))
            return
        parts = {"Parts": self.parts}
        try:
            retry(lambda: self._call("complete_multipart_upload", MultipartUpload=parts))
        except FileNotFoundError:
            # A request whose answer was lost is refused when it is retried, yet it took place.
            if self.s3.read(self.path, 0, None) != b"".join(self.buffers):
                raise
        self.id = None

    def abort(self) -> None:
        if self.id:
            with suppress(Exception):  # the end of the run tries again
                self._call("abort_multipart_upload")

    def _call(self, method: str, **arguments: object) -> Any:
        return self.s3.call(method, self.path, UploadId=self.id, **arguments)
