"""Reads the body of a request, which is JSON or else multipart with the same fields."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, QueryDict, UnreadablePostError
from django.http.multipartparser import MultiPartParserError
from django.template.defaultfilters import filesizeformat
from django.utils.datastructures import MultiValueDict

from batchadmin import conf
from batchadmin.console.access import content_length
from batchadmin.console.api.errors import BadRequest, LengthRequired, TooLarge
from batchadmin.text import as_id, quoted

JSON = "application/json"
MULTIPART = "multipart/form-data"
MAX_JSON_SIZE = 2**20

Schema = dict[str, Any]  # JSON Schema. A field's is both published, and used here to check its type.

_CUT_SHORT = "The body is shorter than its Content-Length. Send the request again."
# Some clients name one of the others by default. Text is read as UTF-8 all the same, and refused if it is not.
_CHARSETS = ("utf-8", "ascii", "iso8859-1")
_WITH_EXPONENT = re.compile(r".+[eE][-+]?\d{1,3}")


@dataclass(frozen=True)
class Body:
    fields: dict[str, Any]  # without those that are null
    files: dict[str, UploadedFile]


class _Number(str):
    """A JSON number as it was written, since a float would round it."""


@contextmanager
def reading_body(request: HttpRequest, schemas: Mapping[str, Schema]) -> Iterator[Body]:
    """Its files are closed at the end."""
    if not content_length(request) and ("Transfer-Encoding" in request.headers or request.read(1)):
        # Django would take it for an empty body, and a job would be launched with its defaults.
        raise LengthRequired("Send the body with a Content-Length.")
    with ExitStack() as open_files:
        try:
            if request.content_type == MULTIPART:
                sent, files = _read_multipart(request, schemas, open_files)
            else:
                sent, files = _read_json(request), {}
        except UnreadablePostError:
            raise BadRequest(_CUT_SHORT) from None
        if files and "parameters" not in schemas:
            raise BadRequest("This address takes no file.")
        yield Body(_checked_fields(sent, schemas), files)


def _read_json(request: HttpRequest) -> dict[str, Any]:
    length = content_length(request)
    if not length:
        return {}
    if request.content_type != JSON:
        raise BadRequest(f"Send the body with a Content-Type of {JSON} or {MULTIPART}.")
    _refuse_if_longer(length, MAX_JSON_SIZE, "A JSON body")
    text = request.read(length)
    if len(text) < length:
        raise BadRequest(_CUT_SHORT)
    sent = _parse(text, "The body")
    if not isinstance(sent, dict):
        raise BadRequest("The body must be a JSON object.")
    return sent


def _read_multipart(
    request: HttpRequest, schemas: Mapping[str, Schema], open_files: ExitStack
) -> tuple[dict[str, Any], dict[str, Any]]:
    _refuse_if_longer(content_length(request), conf.max_upload_size(), "An upload")
    stream = _CountingStream(request)
    texts, files = _parts(request, stream)
    for _, uploads in files.lists():
        for upload in uploads:
            open_files.callback(upload.close)
    # Django's parser says nothing when the sender hangs up, although a field that is lost changes the meaning.
    if stream.is_cut_short:
        raise BadRequest(_CUT_SHORT)
    if not texts and not files:
        raise BadRequest("The multipart body has no parts.")
    for name, values in [*texts.lists(), *files.lists()]:
        if len(values) > 1:
            raise BadRequest(f"The body has {quoted(name)} twice.")
    sent: dict[str, Any] = texts.dict()
    uploaded = files.dict()
    for name, text in sent.items():
        if "\N{REPLACEMENT CHARACTER}" in text:  # which Django puts in place of bytes that it cannot decode
            raise BadRequest(f"The part {quoted(name)} is not UTF-8.")
    if "parameters" in uploaded:  # a browser gives a file name to a Blob
        if "parameters" in sent:
            raise BadRequest("The body has 'parameters' twice.")
        sent["parameters"] = _text_of(uploaded.pop("parameters"))
    for name, text in sent.items():
        if name in schemas and schemas[name]["type"] != "string":
            sent[name] = _parse(text, f"The part {quoted(name)}")
    return sent, uploaded


def _text_of(part: Any) -> str:
    _refuse_if_longer(part.size, MAX_JSON_SIZE, "The part 'parameters'")
    try:
        return str(part.read(), "utf-8")
    except UnicodeDecodeError:
        raise BadRequest("The part 'parameters' is not UTF-8.") from None


class _CountingStream:
    def __init__(self, request: HttpRequest) -> None:
        self._request = request
        self._left = content_length(request)
        self.is_cut_short = False

    def read(self, size: int) -> bytes:
        block = self._request.read(size)
        self._left -= len(block)
        self.is_cut_short = not block and self._left > 0
        return block


def _parts(request: HttpRequest, stream: Any) -> tuple[QueryDict, MultiValueDict]:
    if request.encoding and codecs.lookup(request.encoding).name not in _CHARSETS:
        raise BadRequest(f"Send the body's text as UTF-8, not {quoted(request.encoding)}.")
    if hasattr(request, "_files"):  # a middleware of the project's has read them
        return request.POST, request.FILES
    request.encoding = "utf-8"
    try:
        return request.parse_file_upload(request.META, stream)
    except RequestDataTooBig:
        raise TooLarge("The parts that are not files are too large.") from None
    except (MultiPartParserError, SuspiciousOperation) as error:
        raise BadRequest(f"The multipart body cannot be read: {error}") from None


def _refuse_if_longer(length: int, limit: int, what: str) -> None:
    if length > limit:
        raise TooLarge(f"{what} may have at most {filesizeformat(limit)}.")


def _parse(text: str | bytes, what: str) -> Any:
    try:
        value = json.loads(
            text, parse_int=_Number, parse_float=_Number, parse_constant=_refuse_constant, object_pairs_hook=_as_object
        )
        json.dumps(value, ensure_ascii=False).encode()  # it raises for a lone surrogate
    except RecursionError:
        raise BadRequest(f"{what} is nested too deeply.") from None
    except ValueError as error:
        raise BadRequest(f"{what} is not valid JSON: {error}") from None
    return value


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number.")


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"it has {quoted(name)} twice.")
        found[name] = value
    return found


def _checked_fields(sent: Mapping[str, Any], schemas: Mapping[str, Schema]) -> dict[str, Any]:
    for name in sent:
        if name not in schemas:
            raise BadRequest(f"The body has no field {quoted(name)}; its fields are {', '.join(schemas)}.")
    return {name: _checked(name, value, schemas[name]) for name, value in sent.items() if value is not None}


def _checked(name: str, value: Any, schema: Schema) -> Any:
    kind = schema["type"]
    if "enum" in schema and value not in schema["enum"]:
        raise BadRequest(f"Make {name} {' or '.join(map(repr, schema['enum']))}.")
    if kind == "string" and isinstance(value, str):
        return str(value)
    if kind == "boolean" and isinstance(value, bool):
        return value
    if kind == "integer" and isinstance(value, _Number) and as_id(value) is not None:
        if not schema["minimum"] <= int(value) <= schema["maximum"]:
            raise BadRequest(f"Make {name} a number from {schema['minimum']} to {schema['maximum']}.")
        return int(value)
    if kind == "object" and isinstance(value, dict):
        return {parameter: _as_text(parameter, each) for parameter, each in value.items()}
    raise BadRequest(f"Make {name} a JSON {kind}.")


def _as_text(parameter: str, value: Any) -> str:
    """As the command line would be given it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, _Number) and _WITH_EXPONENT.fullmatch(value):  # as JSON libraries write 0.00001
        return format(Decimal(value), "f")
    if isinstance(value, str):
        return str(value)
    raise BadRequest(f"Make the parameter {quoted(parameter)} a string, a number, a boolean or null.")
