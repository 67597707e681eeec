"""Which errors from an outside call make a reject, with real HTTP clients and a local server."""

import socket
import threading
from contextlib import contextmanager, suppress
from urllib.error import URLError
from urllib.request import urlopen

import pytest
import requests

from batchadmin import ExternalStep, Retry, launch
from batchadmin.models import Intent, Reject
from tests.support import make_job, reader_of

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]

SILENCE = None
HANG_UP = b""
HALF_A_REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{"
NOT_JSON = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
NOT_GZIP = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 2\r\n\r\nok"
GATEWAY_TIMEOUT = b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\n\r\n"
DECLINED = b"HTTP/1.1 402 Payment Required\r\nContent-Length: 0\r\n\r\n"


class PaymentError(Exception):
    """The base of a payment library's errors."""


class APIConnectionError(PaymentError):
    pass


class Declined(PaymentError):
    pass


class InsufficientFunds(Declined):
    pass


@contextmanager
def server_that_replies(reply):
    """It takes one request, as a payment service would before it charges."""

    def serve():
        client, _ = listener.accept()
        with client, suppress(ConnectionError):
            client.recv(65536)
            if reply is SILENCE:
                client.recv(1)  # until the client gives up
            else:
                client.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"


def with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        response = session.post(url, timeout=timeout)
    response.raise_for_status()
    return response.json()


def with_urllib(url, timeout):
    with urlopen(url, timeout=timeout) as response:
        return response.read().decode()


def raising(kind):
    """A library that turns whatever goes wrong into one error of its own."""

    def call(url, timeout):
        try:
            return with_requests(url, timeout)
        except requests.RequestException:
            raise kind("The payment failed.") from None

    return call


def charge(client, reply, skip):
    with server_that_replies(reply) as url:
        timeout = 0.05 if reply is SILENCE else 30
        step = ExternalStep("charge", reader=reader_of("a"), key=str, call=lambda *_: client(url, timeout), skip=skip)
        return launch(make_job(step), max_rejects=1)


@pytest.mark.parametrize(
    "client, reply, skip, because",
    [
        (with_requests, SILENCE, OSError, "OSError is too broad"),
        (with_requests, SILENCE, Exception, "Exception is too broad"),
        (with_requests, SILENCE, requests.RequestException, "RequestException is too broad"),
        (with_requests, SILENCE, requests.ReadTimeout, "ReadTimeout is too broad"),
        (with_requests, HANG_UP, requests.ConnectionError, "ConnectionError is too broad"),
        (with_requests, DECLINED, requests.RequestException, "RequestException is too broad"),
        (with_requests, NOT_JSON, ValueError, "ValueError is too broad"),
        (with_requests, GATEWAY_TIMEOUT, requests.HTTPError, "a server can fail after it has acted"),
        (with_urllib, GATEWAY_TIMEOUT, URLError, "a server can fail after it has acted"),
        (with_urllib, HALF_A_REPLY, Exception, "Exception is too broad"),
        (raising(PaymentError), GATEWAY_TIMEOUT, PaymentError, "PaymentError is too broad"),
        (raising(Declined), SILENCE, Declined, "may have arrived before the ReadTimeout"),
        (raising(Declined), HANG_UP, Declined, "may have arrived before the ConnectionError"),
        (raising(Declined), HALF_A_REPLY, Declined, "may have arrived before the ProtocolError"),
        (raising(Declined), GATEWAY_TIMEOUT, Declined, "a server can fail after it has acted"),
        (raising(Declined), NOT_JSON, Declined, "led to the JSONDecodeError may have reported success"),
        (raising(Declined), NOT_GZIP, Declined, "led to the ContentDecodingError may have reported success"),
    ],
)
def test_an_error_that_proves_nothing_leaves_the_outcome_unknown(client, reply, skip, because):
    result = charge(client, reply, skip)
    assert (result.status, Intent.objects.get().state, Reject.objects.count()) == ("FAILED", "pending", 0)
    assert result.error.type == "OutcomeUnknown" and because in result.error.message


@pytest.mark.parametrize(
    "client, skip",
    [
        (raising(Declined), Declined),
        (raising(InsufficientFunds), Declined),
        (raising(Declined), (OSError, PaymentError, Declined)),
        (raising(ValueError), ValueError),
        (with_requests, requests.HTTPError),
        (with_urllib, URLError),
    ],
)
def test_a_refusal_that_a_narrow_class_names_is_a_reject(client, skip):
    result = charge(client, DECLINED, skip)
    assert (result.status, Intent.objects.get().state, Reject.objects.count()) == ("COMPLETED", "not done", 1)


@pytest.mark.parametrize("retry, calls", [(None, 1), (Retry(Declined, tries=2, delay=0), 2)])
def test_a_repeatable_step_says_why_skip_did_not_apply(retry, calls):
    made = []

    def call(*arguments):
        made.append(arguments)
        raise Declined("No funds.")

    step = ExternalStep("a", reader=reader_of("a"), key=str, call=call, skip=PaymentError, repeatable=True, retry=retry)
    result = launch(make_job(step), max_rejects=1)
    assert "Declined: No funds. `skip` does not apply, because PaymentError is too broad" in result.error.message
    assert (len(made), Reject.objects.count()) == (calls, 0)
