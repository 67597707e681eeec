"""What stands between the workers and PostgreSQL. Each listens on a socket in a private folder."""

import multiprocessing
import os
import select
import shutil
import socket
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.postgres import run_as_owner

SEARCH_PATH = os.environ["PATH"] + os.pathsep + "/usr/sbin"
SOCKET = ".s.PGSQL.5432"


@contextmanager
def pgbouncer(server):
    with tempfile.TemporaryDirectory(prefix="batchadmin-bouncer-") as folder:
        Path(folder, "users").write_text('"postgres" ""\n')
        Path(folder, "ini").write_text(
            f"[databases]\npostgres = host={server.folder}\n[pgbouncer]\npool_mode = transaction\nlisten_port = 5432\n"
            f"unix_socket_dir = {folder}\nauth_type = trust\nauth_file = {folder}/users\nlogfile = {folder}/log\n"
            "default_pool_size = 8\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )
        with run_as_owner(folder, shutil.which("pgbouncer", path=SEARCH_PATH), "-q", f"{folder}/ini") as process:
            try:
                while not Path(folder, SOCKET).exists():
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.02)
                yield folder
            finally:
                process.kill()


class Wire:
    """Passes connections on, and can cut one: at any message, or just before or after the server gets a COMMIT."""

    ANYWHERE, BEFORE_COMMIT, AFTER_COMMIT = range(3)

    def __init__(self, folder, behind):
        self.folder, self._behind = folder, behind
        self._left, self._where = multiprocessing.Value("i", 0), multiprocessing.Value("i", 0)

    @classmethod
    @contextmanager
    def running(cls, behind):
        with (
            tempfile.TemporaryDirectory(prefix="batchadmin-wire-") as folder,
            socket.socket(socket.AF_UNIX) as listener,
        ):
            listener.bind(f"{folder}/{SOCKET}")
            listener.listen(64)
            wire = cls(folder, behind)
            process = multiprocessing.get_context("fork").Process(target=wire._serve, args=[listener], daemon=True)
            process.start()
            try:
                yield wire
            finally:
                process.kill()

    def cut_at(self, where, count):
        self._where.value, self._left.value = where, count

    def disarm(self):
        """Whether it did cut."""
        left, self._left.value = self._left.value, 0
        return left == 0

    def _serve(self, listener):
        while True:
            threading.Thread(target=self._relay, args=[listener.accept()[0]], daemon=True).start()

    def _is_due(self, message):
        if self._where.value != self.ANYWHERE and b"COMMIT\0" not in message:
            return False
        with self._left.get_lock():
            if self._left.value == 0:
                return False
            self._left.value -= 1
            return self._left.value == 0

    def _relay(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(f"{self._behind}/{SOCKET}")
            while True:
                for source in select.select([client, server], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    if source is client and self._is_due(data):
                        if self._where.value == self.AFTER_COMMIT:
                            server.sendall(data)
                            server.recv(1 << 16)
                        return
                    (server if source is client else client).sendall(data)
