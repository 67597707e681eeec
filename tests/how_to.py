"""Runs the code of the how-to pages."""

import json
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

from django.db import connection

from batchadmin.engine.steps.hooks import before_each_commit
from tests.docs.test_examples import run_examples
from tests.shop import models


def how_to(page, **modules):
    """The page's names. `modules` stand in for those of the reader's own `shop` app."""
    modules = {"models": models, **modules}
    shop = {"shop": SimpleNamespace(**modules), **{f"shop.{name}": module for name, module in modules.items()}}
    with mock.patch.dict(sys.modules, shop):
        return SimpleNamespace(**run_examples(f"docs/how-to/{page}.md"))


def in_a_process(work):
    """Its exit code."""
    connection.close()
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start(), process.join(60)
    return process.exitcode


def killed_in_a_commit(work, survives=0):
    """Runs `work` in a process that makes `survives` commits, and is killed in the next. False if it ends first."""

    def doomed():
        left = iter(range(survives))
        with before_each_commit(lambda *_: next(left, None) is None and os.kill(os.getpid(), signal.SIGKILL)):
            work()

    code = in_a_process(doomed)
    assert code in (0, -signal.SIGKILL)
    return code != 0


def kill_9_until_done(work, survives=1, between=lambda: None):
    """Returns the number of kills."""
    for kills in range(60):
        if not killed_in_a_commit(work, survives):
            return kills
        between()
    raise AssertionError("It never finished.")


@contextmanager
def serving(answer):
    """A local service. `answer(query)` gives a status, headers and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(dict(parse_qsl(urlsplit(self.path).query)))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
