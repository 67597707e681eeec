"""One POST to an address that is a secret. It follows no redirect, and reads only the reply's status and headers."""

import io
import os
import socket
import ssl
import time
from collections.abc import Mapping
from http.client import HTTPResponse
from typing import Any, cast
from urllib.error import URLError
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from batchadmin.engine.delivery.channel import NotSent

_SECONDS_FOR_A_POST = 15.0


class _ReadUntil(io.RawIOBase):
    """A socket's time-out is for each read, so a server that drips bytes could keep the connection for ever."""

    def __init__(self, sock: socket.socket, deadline: float) -> None:
        self._socket = sock
        self._deadline = deadline

    def makefile(self, mode: str) -> io.BufferedReader:
        """All that an `HTTPResponse` asks of a socket."""
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        seconds_left = self._deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimeoutError
        self._socket.settimeout(seconds_left)
        return self._socket.recv_into(buffer)


class _Handler(HTTPHandler, HTTPSHandler):
    def do_open(self, http_class: Any, req: Request, **http_conn_args: Any) -> HTTPResponse:
        deadline = time.monotonic() + _SECONDS_FOR_A_POST

        def reply(sock: socket.socket, *arguments: Any, **options: Any) -> HTTPResponse:
            return HTTPResponse(cast(socket.socket, _ReadUntil(sock, deadline)), *arguments, **options)

        def connection(*arguments: Any, **options: Any) -> Any:
            made = http_class(*arguments, **options)
            made.response_class = reply
            return made

        return super().do_open(connection, req, **http_conn_args)


def post(url: str, body: bytes, headers: Mapping[str, str]) -> None:
    opener = OpenerDirector()  # unlike `urlopen`, it has no handler for redirects
    opener.add_handler(ProxyHandler())
    opener.add_handler(_Handler())
    try:
        with opener.open(Request(url, body, dict(headers)), timeout=_SECONDS_FOR_A_POST) as reply:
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
    if isinstance(error, TimeoutError):
        return f"It did not answer within {_SECONDS_FOR_A_POST:g} seconds."
    if isinstance(error, socket.gaierror):
        return "The server's name was not found."
    if isinstance(error, ssl.SSLCertVerificationError):
        return "The server's certificate was not accepted."
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return f"{os.strerror(error.errno)}."
    return f"The request failed with {type(error).__name__}."
