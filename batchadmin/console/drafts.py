"""Gives a page that shows a form again an address of its own, so that Reload and Back never send the form.

What was typed travels in the address and not in the session, whose write would wait for a running chunk on SQLite.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.core import signing
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import urlencode

Draft = dict[str, Any]

_LONGEST_ADDRESS = 3000  # gunicorn refuses a request line of over 4,094 bytes
_KEPT_FOR = timedelta(days=1)


def show_again(request: HttpRequest, path: str, draft: Draft, render: Callable[[Draft], HttpResponse]) -> HttpResponse:
    """`render` makes the page at `path`. It is called here only if the draft is too long for an address."""
    signed = signing.dumps(draft, salt=_salt(request, path), compress=True)
    address = f"{path}?{urlencode({'draft': signed})}"
    return redirect(address) if len(address) <= _LONGEST_ADDRESS else render(draft)


def draft_in(request: HttpRequest) -> Draft:
    """Empty unless this user sent it for this page, so that no link can fill in someone else's form."""
    try:
        return dict(signing.loads(request.GET.get("draft", ""), salt=_salt(request, request.path), max_age=_KEPT_FOR))
    except signing.BadSignature:
        return {}


def _salt(request: HttpRequest, path: str) -> str:
    return f"batchadmin draft {request.user.pk} {path}"
