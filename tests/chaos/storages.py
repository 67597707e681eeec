"""Loads from one of S3 and SFTP, and exports to the other, whose recipient may collect the file at once."""

import os
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from importlib import import_module
from multiprocessing.managers import BaseManager
from unittest.mock import patch

from django import forms
from django.conf import settings
from django.test import override_settings

from batchadmin import (
    ChunkStep,
    CsvReader,
    CsvWriter,
    FileManifest,
    Job,
    ModelWriter,
    QuerySetReader,
    SourceField,
    TargetField,
    register,
)
from batchadmin.models import Export
from batchadmin.storages import base
from tests.chaos.rounds import Rounds, Scenario
from tests.chaos.workers import FAILED, NEEDS_A_PERSON, FatalCommit
from tests.sandbox.models import StockMovement
from tests.storages.servers import S3Server, SftpServer

RECORDS = [(f"S{number:04}", Decimal(f"{number}.10")) for number in range(600)]
CONTENT = ("sku,price\r\n" + "".join(f"{sku},{price}\r\n" for sku, price in RECORDS)).encode()
SOURCE = "in.csv"
TARGET = "out.csv"
STORAGE_UNAVAILABLE = 2  # the exit code of a launch
NO_REAL_AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}

pass_on = register(
    Job(
        "pass_on",
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField(), "target": TargetField()},
        manifest=FileManifest("manifest_id", "source", keep=True),
        steps=[
            ChunkStep(
                "load", reader=CsvReader(StockMovement), writer=ModelWriter(StockMovement, provenance="manifest_id")
            ),
            ChunkStep("export", reader=QuerySetReader(StockMovement.objects.all()), writer=CsvWriter(["sku", "price"])),
        ],
    )
)


class Remote:
    """Both servers. They have threads, so they need a process of their own: the campaign's is always being forked."""

    def __init__(self, folder):
        self._files = folder / "files"
        self._files.mkdir(parents=True)
        self._s3 = S3Server()
        self._sftp = SftpServer(folder)
        self._outage = ExitStack()
        for bucket in ("files", "kept"):
            self._s3.client.create_bucket(Bucket=bucket)
        self._s3.client.put_object(Bucket="files", Key=SOURCE, Body=CONTENT)
        (self._files / SOURCE).write_bytes(CONTENT)

    def storages(self):
        return {
            "s3": self._s3.storage("files"),
            "sftp": self._sftp.storage(self._files),
            "batchadmin": self._s3.storage("kept"),
        }

    def _keys(self, bucket):
        return [each["Key"] for each in self._s3.client.list_objects_v2(Bucket=bucket).get("Contents", [])]

    def published(self, alias):
        """The names that a recipient would take."""
        names = self._keys("files") if alias == "s3" else os.listdir(self._files)
        return [name for name in names if name != SOURCE and not name.startswith(".batchadmin-")]

    def take(self, alias, name):
        if alias == "s3":
            content = self._s3.client.get_object(Bucket="files", Key=name)["Body"].read()
            self._s3.client.delete_object(Bucket="files", Key=name)
        else:
            content = (self._files / name).read_bytes()
            (self._files / name).unlink()
        return content

    def lose_uploads(self):
        for upload in self._s3.client.list_multipart_uploads(Bucket="files").get("Uploads", []):
            self._s3.client.abort_multipart_upload(Bucket="files", Key=upload["Key"], UploadId=upload["UploadId"])
        for path in self._files.glob(".batchadmin-*"):
            path.unlink()

    def forget_kept_inputs(self):
        for key in self._keys("kept"):
            self._s3.client.delete_object(Bucket="kept", Key=key)

    def begin_outage(self, alias):
        server = self._s3 if alias == "s3" else self._sftp
        self._outage.enter_context(server.failing())

    def end_outage(self):
        self._outage.close()


class RemoteManager(BaseManager):
    pass


RemoteManager.register("Remote", Remote)


class Storages(Rounds):
    waiting_codes = (NEEDS_A_PERSON,)
    may_be_abandoned = False

    def run_rounds(self):
        with patch.dict(os.environ, NO_REAL_AWS), patch.object(base, "PAUSES", (0.05, 0.1)), RemoteManager() as manager:
            self.remote = manager.Remote(self.home / "remote")
            storages = self.remote.storages()
            for storage in storages.values():  # now, so that kills land in the work and not in imports
                import_module(storage["BACKEND"].rpartition(".")[0])
            with override_settings(STORAGES=settings.STORAGES | storages):
                super().run_rounds()

    def scenarios(self):
        def between(source, target):
            addresses = [f"source=storage://{source}/{SOURCE}", f"target=storage://{target}/{TARGET}"]
            command = ["runjob", pass_on.name, "manifest_id=A", *addresses, "chunk_size=100"]
            return Scenario(f"from {source} to {target}", command)

        return [between("s3", "sftp"), between("sftp", "s3")]

    @property
    def target_alias(self):
        return self.scenario.name.rpartition(" ")[2]

    def own_faults(self):
        return {"S3 outage": partial(self.cut_off, "s3"), "SFTP outage": partial(self.cut_off, "sftp")}

    def aimed_kills(self):
        yield FatalCommit(Export.objects.exists, goes_through=True)  # uploaded, and not published
        self.share_collected = 1
        yield FatalCommit(lambda: self.remote.published(self.target_alias), goes_through=False)

    def reset(self):
        super().reset()
        self.remote.lose_uploads()
        self.remote.forget_kept_inputs()
        self.received = []  # the recipient's ledger
        self.share_collected = 0.5

    def cut_off(self, alias):
        worker = self.launch()
        worker.wait(self.a_moment())
        self.remote.begin_outage(alias)
        code = worker.finish()
        self.remote.end_outage()
        return code in (FAILED, STORAGE_UNAVAILABLE)

    def is_excused(self, code):
        """A restart may find that its export has been collected."""
        return code == FAILED and bool(self.unknown_outcomes())

    def play_the_people(self):
        if self.chance.random() < self.share_collected:
            self.collect()
        for unknown in self.unknown_outcomes():
            self.collect()
            self.require(self.received, "a person was asked about an export that was never published")
            self.settle(unknown, "happened")
            self.events["exports that were collected before their step ended"] += 1

    def collect(self):
        for name in self.remote.published(self.target_alias):
            is_whole = name == TARGET and self.remote.take(self.target_alias, name) == CONTENT
            self.require(is_whole, f"the recipient got a {name} that is not the whole export")
            self.received.append(name)
        self.require(len(self.received) <= 1, "the export was delivered twice")

    def check_result(self):
        self.collect()
        self.require(self.received, "the export was never delivered")
        rows = list(StockMovement.objects.order_by("pk").values_list("sku", "price"))
        self.require(rows == RECORDS, "the rows differ from the source")
