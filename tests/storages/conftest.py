"""Each test gets empty storages of its own, on servers that are started once."""

import json
import os
import uuid

import pytest

from batchadmin.storages import base, local_copies
from tests.storages.servers import S3Server, SftpServer


class Bucket:
    """`storage://ALIAS/` on the S3 server."""

    def __init__(self, server, alias):
        self.server, self.alias, self.name = server, alias, f"test-{uuid.uuid4().hex}"
        self.failing = server.failing
        server.client.create_bucket(Bucket=self.name)

    def put(self, name, content):
        """Returns the file's address."""
        self.server.client.put_object(Bucket=self.name, Key=name, Body=content)
        return f"storage://{self.alias}/{name}"

    def read(self, name):
        return self.server.client.get_object(Bucket=self.name, Key=name)["Body"].read()

    def delete(self, name):
        self.server.client.delete_object(Bucket=self.name, Key=name)

    def names(self):
        return [each["Key"] for each in self.server.client.list_objects_v2(Bucket=self.name).get("Contents", [])]

    def downloads(self, name):
        return self.server.requests.count(("GET", f"/{self.name}/{name}"))


class Folder:
    """`storage://ALIAS/` where the test can reach the files directly."""

    def __init__(self, path, alias):
        self.path, self.alias = path, alias
        path.mkdir()

    def put(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content)
        return f"storage://{self.alias}/{name}"

    def read(self, name):
        return (self.path / name).read_bytes()

    def delete(self, name):
        (self.path / name).unlink()

    def names(self):
        return sorted(str(each.relative_to(self.path)) for each in self.path.rglob("*") if each.is_file())


@pytest.fixture(scope="session")
def s3_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        server = S3Server()
        yield server
        server.stop()


@pytest.fixture(scope="session")
def sftp_server(tmp_path_factory):
    server = SftpServer(tmp_path_factory.mktemp("sshd"))
    yield server
    server.stop()


@pytest.fixture
def add_storage(settings, monkeypatch):
    """Adds an entry to STORAGES, for this process and for those that it starts."""

    def add(alias, entry):
        settings.STORAGES = {**settings.STORAGES, alias: entry}
        monkeypatch.setenv("BATCHADMIN_TEST_STORAGES", json.dumps(settings.STORAGES))

    return add


@pytest.fixture
def s3(s3_server, add_storage):
    bucket = Bucket(s3_server, "s3")
    add_storage("s3", s3_server.storage(bucket.name))
    return bucket


@pytest.fixture
def kept_in_s3(s3_server, add_storage):
    bucket = Bucket(s3_server, "batchadmin")
    add_storage("batchadmin", s3_server.storage(bucket.name))
    return bucket


@pytest.fixture
def sftp(sftp_server, add_storage, tmp_path):
    folder = Folder(tmp_path / "sftp", "sftp")
    folder.failing = sftp_server.failing
    add_storage("sftp", sftp_server.storage(folder.path))
    yield folder
    sftp_server.cut_connections()


@pytest.fixture
def disk(add_storage, tmp_path):
    folder = Folder(tmp_path / "disk", "disk")
    entry = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": str(folder.path)}}
    add_storage("disk", entry)
    return folder


@pytest.fixture(params=["s3", "sftp"])
def remote(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def no_pauses_and_no_earlier_copies(monkeypatch):
    monkeypatch.setattr(base, "PAUSES", (0, 0))
    local_copies.forget_recent()


@pytest.fixture
def downloads(monkeypatch):
    """The name of each file that this process has downloaded, from any storage."""
    names = []
    download = base.Store.download

    def counting(store, name, destination):
        names.append(name)
        return download(store, name, destination)

    monkeypatch.setattr(base.Store, "download", counting)
    return names
