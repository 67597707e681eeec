"""Moto's S3 server and OpenSSH's SFTP server, on the loopback interface."""

import getpass
import logging
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.missing import unavailable

HOST = "127.0.0.1"
SSHD = "/usr/sbin/sshd"

_S3_ERRORS = {403: "AccessDenied", 500: "InternalError", 503: "ServiceUnavailable"}


class S3Server:
    """`requests` lists the method and the path of each request, such as ("GET", "/bucket/key")."""

    def __init__(self):
        import boto3
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests = []
        self._failure = None
        self._moto = create_backend_app("s3")
        self._server = make_server(HOST, 0, self._answer, threaded=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.url = f"http://{HOST}:{self._server.port}"
        self.client = boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id="dummy-key",
            aws_secret_access_key="dummy-secret",
        )

    def _answer(self, environ, start_response):
        request = (environ["REQUEST_METHOD"], environ["PATH_INFO"])
        self.requests.append(request)
        status = self._failure and self._failure(*request)
        if not status:
            return self._moto(environ, start_response)
        start_response(f"{status} {_S3_ERRORS[status]}", [("Content-Type", "application/xml")])
        return [f"<Error><Code>{_S3_ERRORS[status]}</Code><Message>A test's failure.</Message></Error>".encode()]

    @contextmanager
    def failing(self, status=503, when=lambda method, path: True):
        """Until the block ends, it answers with that status: 403, 500 or 503."""
        self._failure = lambda method, path: when(method, path) and status
        try:
            yield
        finally:
            self._failure = None

    def storage(self, bucket, **options):
        """An entry for STORAGES."""
        return {
            "BACKEND": "storages.backends.s3.S3Storage",
            "OPTIONS": {
                "bucket_name": bucket,
                "endpoint_url": self.url,
                "region_name": "us-east-1",
                "access_key": "dummy-key",
                "secret_key": "dummy-secret",
                **options,
            },
        }

    def stop(self):
        self._server.shutdown()


class SftpServer:
    """It listens by itself and starts `sshd -i` for each connection, so that it can cut them all."""

    def __init__(self, folder):
        if not os.path.exists(SSHD):
            unavailable("OpenSSH's sshd is not installed")
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # as root it needs this, which only its service creates
        self._folder = Path(folder)
        self._connections = set()
        for key in ("host_key", "client_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._folder / key], check=True)
        (self._folder / "sshd_config").write_text(
            f"HostKey {self._folder}/host_key\n"
            f"AuthorizedKeysFile {self._folder}/client_key.pub\n"
            "AuthenticationMethods publickey\n"
            "StrictModes no\n"
            "UsePAM no\n"
            "DisableForwarding yes\n"
            "Subsystem sftp internal-sftp\n"
            "ForceCommand internal-sftp\n"
        )
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]
        # Bound by number, Linux keeps the port for this socket while it is not listening.
        self._listener = socket.create_server((HOST, self.port))
        host_key = (self._folder / "host_key.pub").read_text()
        (self._folder / "known_hosts").write_text(f"[{HOST}]:{self.port} {host_key}")
        self._listen()

    def _listen(self):
        self._listener.listen()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self._connections.add(connection)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        with connection:
            command = [SSHD, "-i", "-f", self._folder / "sshd_config", "-E", self._folder / "sshd.log"]
            subprocess.run(command, stdin=connection, stdout=connection, stderr=subprocess.DEVNULL)
            self._connections.discard(connection)

    def cut_connections(self):
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _refuse(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self.cut_connections()

    @contextmanager
    def failing(self):
        """It cuts the open connections, and refuses new ones until the block ends."""
        self._refuse()
        try:
            yield
        finally:
            self._listen()

    def storage(self, root):
        """An entry for STORAGES."""
        return {
            "BACKEND": "storages.backends.sftpstorage.SFTPStorage",
            "OPTIONS": {
                "host": HOST,
                "root_path": str(root),
                "known_host_file": str(self._folder / "known_hosts"),
                "params": {
                    "port": self.port,
                    "username": getpass.getuser(),
                    "key_filename": str(self._folder / "client_key"),
                    "allow_agent": False,
                    "look_for_keys": False,
                },
            },
        }

    def stop(self):
        self._refuse()
        self._listener.close()
