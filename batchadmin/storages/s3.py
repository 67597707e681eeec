"""django-storages' S3 backend, which by itself holds a file in memory, and takes a missing bucket for an empty one."""

import gzip
import shutil
from copy import copy
from pathlib import PurePath, PurePosixPath
from typing import Any

from botocore import exceptions
from botocore.config import Config
from django.core.files.storage import Storage
from s3transfer.constants import ALLOWED_DOWNLOAD_ARGS
from storages.utils import safe_join

from batchadmin.storages import base
from batchadmin.storages.base import BLOCK_SIZE, Denied, DownloadSink, FileDenied, FileState, Interrupted, Store

_PASSING_CODES = ("RequestTimeout", "SlowDown", "408", "429")


class S3Store(Store):
    def __init__(self, alias: str, storage: Storage) -> None:
        own: Any = copy(storage)  # with connections of its own, since the project may use that storage too
        limits = Config(
            connect_timeout=base.CONNECT_SECONDS,
            read_timeout=base.SILENCE_SECONDS,
            retries={"total_max_attempts": 1},  # `attempt` tries again
        )
        own.client_config = limits.merge(own.client_config)  # what the project has set wins
        super().__init__(alias, own)
        self._s3 = own

    def place(self, name: str) -> PurePath:
        """Without the endpoint, since one server has many spellings."""
        return PurePosixPath("s3", self._s3.bucket_name or "", self._key(name))

    def _key(self, name: str) -> str:
        return str(safe_join(self._s3.location, name))

    @property
    def client(self) -> Any:
        return self._s3.bucket.meta.client  # one for all threads

    def _ask(self, request: Any, name: str) -> dict[str, Any] | None:
        """None if there is no such object."""
        given = self._s3.get_object_parameters(name)
        extra = {key: value for key, value in given.items() if key in ALLOWED_DOWNLOAD_ARGS}
        try:
            return dict(request(Bucket=self._s3.bucket_name, Key=self._key(name), **extra))
        except exceptions.ClientError as error:
            if _code(error) == "InvalidObjectState":
                raise FileDenied(name, "it is archived, and must be restored first") from None
            if _status(error) == 403:
                self.client.head_bucket(Bucket=self._s3.bucket_name)  # it raises if the whole bucket is denied
                raise FileDenied(name, "the storage denies access to it") from None
            if _status(error) != 404:
                raise
        self._require_bucket()  # the answer to HEAD does not say what is missing
        return None

    def _require_bucket(self) -> None:
        try:
            self.client.head_bucket(Bucket=self._s3.bucket_name)
        except exceptions.ClientError as error:
            if _status(error) != 403:  # it exists, but the policy is for a part of it
                raise

    def _state(self, name: str) -> FileState | None:
        answer = self._ask(self.client.head_object, name)
        return _state_in(answer) if answer else None

    def _download(self, name: str, sink: DownloadSink) -> FileState | None:
        """One request gives one version, even if the object is replaced meanwhile. botocore checks its length."""
        answer = self._ask(self.client.get_object, name)
        if answer is None:
            return None
        body = answer["Body"]
        try:
            is_packed_by_storage = self._s3.gzip and answer.get("ContentEncoding") == "gzip"
            shutil.copyfileobj(gzip.GzipFile(fileobj=body) if is_packed_by_storage else body, sink, BLOCK_SIZE)
        finally:
            body.close()
        return _state_in(answer)

    def explain(self, error: Exception) -> Denied | Interrupted:
        if isinstance(error, exceptions.ClientError):
            status, code = _status(error), _code(error)
            answer = f"{status} {code}" if code.isalpha() else str(status)
            if status == 404:
                return Denied(f"its bucket, {self._s3.bucket_name}, does not exist")
            if status == 403:
                return Denied(f"it denies access ({answer})")
            if status >= 500 or code in _PASSING_CODES:
                return Interrupted(f"it answered {answer}")
            return Denied(f"it answered {answer}")
        if isinstance(error, exceptions.NoCredentialsError):
            return Denied("it has no credentials")
        if isinstance(error, exceptions.ConnectTimeoutError | exceptions.ReadTimeoutError):
            return Interrupted("it did not answer in time")
        if isinstance(error, exceptions.EndpointConnectionError):
            return Interrupted("its server cannot be reached")
        return super().explain(error)


def _status(error: Any) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def _state_in(answer: dict[str, Any]) -> FileState:
    return FileState(answer["ContentLength"], int(answer["LastModified"].timestamp()) * 10**9, answer.get("ETag", ""))
