"""Publishes in S3: a multipart upload, which is completed only if the key is free.

Even a small file goes that way. Unlike a plain PUT, an upload can be completed only once, and a restart can ask
whether it has been.
"""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any

from botocore.exceptions import ClientError

from batchadmin.storages.addresses import Address
from batchadmin.storages.base import BLOCK_SIZE
from batchadmin.storages.s3 import S3Store
from batchadmin.storages.writing.destination import (
    Destination,
    NotPublished,
    Upload,
    UploadStatus,
    Write,
    sha256_of,
)

_SMALLEST_PART = 5 << 20
_ABSENT_OR_HIDDEN = {"404", "NoSuchKey", "403", "AccessDenied"}
_NO_UPLOAD = {"404", "NoSuchUpload"}
_TAKEN = "PreconditionFailed"
# After any of these the upload cannot be completed, so it has to be made again.
_DECLINED = {_TAKEN, "ConditionalRequestConflict", "InvalidPart", *_NO_UPLOAD}


class S3Destination(Destination):
    def __init__(self, address: Address, store: S3Store) -> None:
        super().__init__(str(address))
        self._store = store
        storage: Any = store.storage
        self._storage = storage
        self._key = storage._normalize_name(address.name)

    def exists(self) -> bool:
        return self._size() is not None

    def holds(self, size: int, sha256: str) -> bool:
        def compare() -> bool:
            reply = self._request("get_object", _ABSENT_OR_HIDDEN)
            if "Error" in reply:
                return False
            with closing(reply["Body"]) as body:
                return sha256_of(body.iter_chunks(BLOCK_SIZE)) == sha256

        return self._size() == size and self._store.attempt(compare)

    def begin(self) -> Upload:
        return {"id": self._call("create_multipart_upload")["UploadId"]}

    @contextmanager
    def writing(self, upload: Upload) -> Iterator[Write]:
        part_size = max(self._storage.transfer_config.multipart_chunksize, _SMALLEST_PART)
        parts: list[dict[str, Any]] = []
        buffer = bytearray()

        def send_part() -> None:
            part: dict[str, Any] = {"PartNumber": len(parts) + 1}
            reply = self._call("upload_part", UploadId=upload["id"], Body=bytes(buffer), **part)
            checksum = f"Checksum{self._parameters().get('ChecksumAlgorithm', '')}"
            parts.append(part | {name: reply[name] for name in ("ETag", checksum) if name in reply})
            buffer.clear()

        def write(data: bytes) -> None:
            buffer.extend(data)
            if len(buffer) >= part_size:
                send_part()

        yield write
        if buffer or not parts:
            send_part()
        upload["parts"] = parts

    def status(self, upload: Upload) -> UploadStatus:
        reply = self._call("list_parts", _NO_UPLOAD, UploadId=upload["id"], MaxParts=1)
        return UploadStatus.GONE if "Error" in reply else UploadStatus.WAITING

    def publish(self, upload: Upload, size: int, sha256: str) -> None:
        reply = self._call(
            "complete_multipart_upload",
            _DECLINED,
            UploadId=upload["id"],
            MultipartUpload={"Parts": upload["parts"]},
            IfNoneMatch="*",
        )
        if "Error" in reply:
            code = reply["Error"]["Code"]
            raise NotPublished(f"it answered {code}", is_taken=code == _TAKEN)

    def discard(self, upload: Upload) -> None:
        self._call("abort_multipart_upload", _NO_UPLOAD, UploadId=upload["id"])

    def _size(self) -> int | None:
        reply = self._call("head_object", _ABSENT_OR_HIDDEN)
        return None if "Error" in reply else int(reply["ContentLength"])

    def _parameters(self) -> dict[str, Any]:
        """The parameters with which the storage's own `save` would upload the file."""
        parameters: dict[str, Any] = self._storage._get_write_parameters(self._key)
        if self._store.client.meta.config.request_checksum_calculation == "when_supported":
            parameters.setdefault("ChecksumAlgorithm", "CRC32")  # each part will have one, so the upload must say so
        return parameters

    def _call(self, method: str, expected: Collection[str] = (), **arguments: Any) -> Any:
        return self._store.attempt(lambda: self._request(method, expected, **arguments))

    def _request(self, method: str, expected: Collection[str], **arguments: Any) -> Any:
        """It gets those of the storage's parameters that it takes. The reply has an "Error" if that was `expected`."""
        client = self._store.client
        operation = client.meta.service_model.operation_model(client.meta.method_to_api_mapping[method])
        taken = {name: value for name, value in self._parameters().items() if name in operation.input_shape.members}
        try:
            return getattr(client, method)(Bucket=self._storage.bucket_name, Key=self._key, **taken | arguments)
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") not in expected:
                raise
            return error.response
