"""S3's multipart uploads. Until one is completed it is unseen, and anyone can abort it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from textprep.hashing import Buffer
from textprep.storage.remote import retried
from textprep.storage.s3 import S3

PART_BYTES = 50 << 20  # this and the next are as s3fs has them
PARTS_AT_ONCE = 10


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
    s3 = S3(folder)
    bucket, key = s3.place(folder)
    prefix = f"{key}/" if key else ""
    for upload in list(_unfinished(s3, bucket, prefix)):
        if is_ours(upload["Key"].removeprefix(prefix)):
            which = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
            s3.if_allowed("abort_multipart_upload", Bucket=bucket, **which)


def _unfinished(s3: S3, bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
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
    def __init__(self, path: str, buffers: Sequence[Buffer]) -> None:
        self.s3, self.path, self.buffers = S3(path), path, buffers
        self.id: str | None = None  # while it is unfinished

    def send(self) -> None:
        bucket, key = self.s3.place(self.path)
        if not (made := self.s3.if_allowed("create_multipart_upload", Bucket=bucket, Key=key)):
            return
        self.id, data = made["UploadId"], b"".join(self.buffers)

        def send_part(start: int) -> dict[str, object]:
            number, body = start // PART_BYTES + 1, data[start : start + PART_BYTES]
            answer = retried(lambda: self._call("upload_part", PartNumber=number, Body=body))
            return {"PartNumber": number, "ETag": answer["ETag"]}

        with ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
            self.parts = list(pool.map(send_part, range(0, len(data) or 1, PART_BYTES)))

    def complete(self) -> None:
        if not self.id:  # the server has no multipart uploads
            data = b"".join(self.buffers)
            retried(lambda: self.s3.call("put_object", self.path, Body=data))
            return
        parts = {"Parts": self.parts}
        try:
            retried(lambda: self._call("complete_multipart_upload", MultipartUpload=parts))
        except FileNotFoundError:
            # A request whose answer was lost is refused when it is retried, yet it took place.
            if self.s3.store.read(self.path, 0, None) != b"".join(self.buffers):
                raise
        self.id = None

    def abort(self) -> None:
        if self.id:
            with suppress(Exception):  # the end of the run tries again
                self._call("abort_multipart_upload")

    def _call(self, method: str, **arguments: object) -> Any:
        return self.s3.call(method, self.path, UploadId=self.id, **arguments)
