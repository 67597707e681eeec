import re

from batchadmin.errors import InvalidJobDefinition

MAX_NAME_LENGTH = 100


def check_name(kind: str, name: str) -> None:
    """Names go into fixed-width columns, addresses and command lines."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name) or len(name) > MAX_NAME_LENGTH:
        raise InvalidJobDefinition(
            f"{name!r} cannot name a {kind}; use up to {MAX_NAME_LENGTH} letters, digits, '_', '.' and '-'."
        )
