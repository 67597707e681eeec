"""The Idempotency-Key header."""

import json
import re
from hashlib import sha256

from django.http import HttpRequest

from batchadmin.console.api.body import Body
from batchadmin.console.api.errors import BadRequest
from batchadmin.manifests.storage import digest_of
from batchadmin.repository.keyed_requests import RequestKey
from batchadmin.repository.models import KeyedRequest

HEADER = "Idempotency-Key"
PATTERN = rf"^[ -~]{{1,{KeyedRequest.MAX_KEY_LENGTH}}}$"


def key_of(request: HttpRequest, subject: str, body: Body) -> RequestKey | None:
    """Two requests are the same if they have the same subject, fields and bytes, however those are laid out."""
    key = request.headers.get(HEADER)
    if key is None:
        return None
    if not re.fullmatch(PATTERN, key):
        raise BadRequest(f"Make the {HEADER} 1 to {KeyedRequest.MAX_KEY_LENGTH} printable ASCII characters.")
    files = {name: digest_of(file) for name, file in body.files.items()}
    asked = json.dumps([subject, body.fields, files], sort_keys=True)
    return RequestKey(request.user.get_username(), key, sha256(asked.encode()).hexdigest())
