"""One POST to an address that is a secret. It follows no redirect, and reads only the reply's status and headers."""

import os
import socket
import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPResponse
from typing import Any
from urllib.error import URLError
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from batchadmin.engine.delivery import channel
from batchadmin.engine.delivery.channel import NotSent


class _Reply(HTTPResponse):
    """A socket's time-out is for each read, so a server that drips bytes could keep the connection for ever."""

    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self._socket = sock

    def begin(self) -> None:
        timer = threading.Timer(channel.SECONDS_FOR_A_TRY, self._hang_up)
        timer.start()
        try:
            super().begin()
        finally:
            timer.cancel()

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


class _Handler(HTTPHandler, HTTPSHandler):
    def do_open(self, http_class: Any, req: Request, **http_conn_args: Any) -> HTTPResponse:
        def connection(*arguments: Any, **options: Any) -> Any:
            made = http_class(*arguments, **options)
            made.response_class = _Reply
            return made

        return super().do_open(connection, req, **http_conn_args)


def post(url: str, body: bytes, headers: Mapping[str, str]) -> None:
    opener = OpenerDirector()  # unlike `urlopen`, it has no handler for redirects
    opener.add_handler(ProxyHandler())
    opener.add_handler(_Handler())
    try:
        with opener.open(Request(url, body, dict(headers)), timeout=channel.SECONDS_FOR_A_TRY) as reply:
            status = reply.status
    except Exception as error:
        raise NotSent(_cause(error)) from None
    if 300 <= status < 400:
        raise NotSent(f"The server answered {status}, and redirects are not followed.")
    if not 200 <= status < 300:
        raise NotSent(f"The server answered {status}.")


def _cause(error: BaseException) -> str:
    """Never the error's own text, which may quote the address or the server's reply."""
    if isinstance(error, URLError) and isinstance(error.reason, BaseException):
        error = error.reason
    if isinstance(error, socket.gaierror):
        return "The server's name was not found."
    if isinstance(error, ssl.SSLCertVerificationError):
        return "The server's certificate was not accepted."
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return f"{os.strerror(error.errno)}."
    return f"The request failed with {type(error).__name__}."
