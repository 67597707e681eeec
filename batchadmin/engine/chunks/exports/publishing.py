"""Publishes an export once, even if its reader collects the file before the step has ended.

The checkpoint names an upload before it has any bytes, and gains its size and digest when it is whole. Only such an
upload is ever published, and that uses it up. So a worker that has been replaced can publish nothing but what its
successor would, and only one of them succeeds.
"""

import hashlib
from contextlib import suppress
from typing import Any

from batchadmin.engine.chunks.exports import doubts
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError, OwnershipLost, StorageUnavailable
from batchadmin.items.protocols import WholeFile
from batchadmin.repository import exports, steps
from batchadmin.storages import base
from batchadmin.storages.writing.choice import destination_at
from batchadmin.storages.writing.destination import NotPublished, Upload, UploadAgain, UploadStatus


class Publisher:
    def __init__(self, runner: StepRunner, target: str) -> None:
        self._runner = runner
        self._target = target
        self._state: dict[str, Any] = {}  # as it is committed
        self._destination = destination_at(target)
        if not exports.may_be_published(runner.row.pk):  # it may make a folder, whose absence would be evidence
            self._destination.check_writable()

    def publish(self, file: WholeFile) -> None:
        """The storage repeats single requests by itself. This repeats an upload that it could not carry on."""
        self._state = file.state
        pauses = list(base.PAUSES)
        while True:
            try:
                return self._try_to_publish(file)
            except StorageUnavailable as outage:
                if not self._has_whole_upload:
                    raise
                hint = "The export may have been published already, so restart this instance, and do not make it anew."
                raise StorageUnavailable(outage.cause, hint=hint) from None
            except UploadAgain as again:
                if not pauses:
                    raise again.outage from None
                self._runner.run.log.warning("The upload failed, and begins again. %s", again.outage)
            self._runner.wait(pauses.pop(0))

    def tidy_up(self) -> None:
        """Once the step has completed, so that no restart will ask what became of the upload."""
        self._try_to_discard(self._state["target"], self._state["upload"])

    @property
    def _has_whole_upload(self) -> bool:
        """From then on, the export may have been published."""
        return "sha256" in self._state

    def _try_to_publish(self, file: WholeFile) -> None:
        if self._has_whole_upload:
            status = self._status()
            if status is UploadStatus.WAITING and self._state["target"] != self._target:
                status = self._call_back()
            if status is UploadStatus.PUBLISHED:
                self._runner.run.log.info("The export had been published already, as %s.", self._state["target"])
                return
            if status is not UploadStatus.WAITING:
                self._withdraw()
        if not self._has_whole_upload:
            self._upload(file)
        try:
            self._publish_upload()
        except NotPublished as refusal:
            if self._status() is UploadStatus.PUBLISHED:
                return
            self._withdraw()
            self._try_to_discard(self._target, self._state["upload"])
            if refusal.is_taken or self._destination.exists():
                raise BatchError(
                    f"{self._target} holds something else; move it, or restart with another target."
                ) from None
            raise UploadAgain(StorageUnavailable(f"{self._target} could not be published: {refusal}.")) from None

    def _upload(self, file: WholeFile) -> None:
        destination = self._destination
        if "upload" in self._state:
            destination.exists()  # an outage ends the try here, while the checkpoint still names what is to be removed
            self._try_to_discard(self._state["target"], self._state["upload"])
        upload = destination.begin()
        digest = hashlib.sha256()
        size = 0
        try:
            self._commit(self._state | {"target": self._target, "upload": dict(upload)})
            with destination.writing(upload) as write:

                def write_and_digest(data: bytes) -> None:
                    nonlocal size
                    write(data)
                    digest.update(data)
                    size += len(data)

                file.write_to(write_and_digest)
        except BaseException:
            self._try_to_discard(self._target, upload)
            raise
        whole: dict[str, Any] = self._state | {"upload": upload, "size": size, "sha256": digest.hexdigest()}
        try:
            with self._runner.owner.fenced():
                steps.save_output(self._runner.row.pk, exhausted=True, output=whole)
                # Now, so that no crash can leave a published file that is not recorded.
                exports.record(self._runner.run.instance_id, whole["sha256"], escapes_formulas=file.escapes_formulas)
        except OwnershipLost:  # after any other error the commit may have gone through
            self._try_to_discard(self._target, upload)
            raise
        self._state = whole

    def _publish_upload(self) -> None:
        destination = self._destination
        if destination.exists():  # some servers that speak S3 or SFTP would replace it
            raise NotPublished("it exists", is_taken=True)
        with self._runner.owner.fenced():  # the instance may have been abandoned while the storage kept us waiting
            pass
        destination.publish(self._state["upload"], self._state["size"], self._state["sha256"])

    def _status(self) -> UploadStatus:
        """The status of the whole upload, at the target that it was made for. If it is GONE, a person is asked."""
        state = self._state
        is_published = doubts.answer(self._runner, state)
        if is_published is not None:
            return UploadStatus.PUBLISHED if is_published else UploadStatus.LOST
        destination = destination_at(state["target"])
        status = destination.status(state["upload"])  # first, in case another worker is publishing it just now
        if destination.holds(state["size"], state["sha256"]):
            return UploadStatus.PUBLISHED
        if status is UploadStatus.GONE:
            raise doubts.ask(self._runner, state)
        return status

    def _call_back(self) -> UploadStatus:
        """Discards the upload for the earlier target, when a restart has given another one.

        Until the upload is gone, a worker that was declared lost can still publish it.
        """
        earlier = destination_at(self._state["target"])
        earlier.discard(self._state["upload"])
        is_published = earlier.holds(self._state["size"], self._state["sha256"])
        return UploadStatus.PUBLISHED if is_published else UploadStatus.LOST

    def _withdraw(self) -> None:
        """Records that the upload is not to be published.

        That commits before the upload is discarded, or a restart could not tell that it was never published.
        """
        self._commit({name: value for name, value in self._state.items() if name not in ("size", "sha256")})

    def _commit(self, state: dict[str, Any]) -> None:
        with self._runner.owner.fenced():
            steps.save_output(self._runner.row.pk, exhausted=True, output=state)
        self._state = state

    def _try_to_discard(self, target: str, upload: Upload) -> None:
        """Errors are ignored: a leftover upload is hidden, and must not keep the export from ending."""
        with suppress(BatchError):
            destination_at(target).discard(upload)
