import json
from functools import cached_property

import requests
from openapi_core import Config, OpenAPI
from openapi_core.contrib.requests import RequestsOpenAPIRequest, RequestsOpenAPIResponse

from batchadmin.repository import api_tokens
from tests.support import TESTER


def token_of(user):
    return api_tokens.create(user.username, "", None, TESTER)[1]


def refusal(reply):
    error = reply.json()["error"]
    assert error["message"] and " --" not in f" {error['message']}" and isinstance(error["ways_forward"], list)
    return reply.status_code, error["type"]


class Api:
    """A real client. It holds each reply, and each request that is accepted, to the published description."""

    def __init__(self, url, user):
        self.url = url
        self.token = token_of(user)

    def unchecked(self, method, address, headers=None, **arguments):
        headers = {"Authorization": f"Bearer {self.token}", "Connection": "close", **(headers or {})}
        return requests.request(method, self.url + address, headers=headers, timeout=60, **arguments)

    @cached_property
    def description(self):
        published = self.unchecked("GET", "/api/openapi.json").json()
        return OpenAPI.from_dict(published, config=Config(spec_validator_cls=None))  # one test checks that

    def _checked(self, reply):
        request = RequestsOpenAPIRequest(reply.request)
        if reply.ok:
            self.description.validate_request(request)
        self.description.validate_response(request, RequestsOpenAPIResponse(reply))
        return reply

    def get(self, address, **query):
        return self._checked(self.unchecked("GET", address, params=query))

    def post(self, address, key=None, files=None, **fields):
        headers = {"Idempotency-Key": key} if key else {}
        if not files:
            return self._checked(self.unchecked("POST", address, headers, json=fields))
        parts = {name: (None, each if isinstance(each, str) else json.dumps(each)) for name, each in fields.items()}
        parts |= {name: (path.name, path.read_bytes(), "application/octet-stream") for name, path in files.items()}
        return self._checked(self.unchecked("POST", address, headers, files=parts))

    def launch(self, job, parameters=None, **more):
        return self.post(f"/api/jobs/{getattr(job, 'name', job)}/launch/", parameters=parameters or {}, **more)
