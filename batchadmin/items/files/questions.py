"""How a doubtful file is refused: with the options that would settle the doubt."""

import shlex

from batchadmin.text import storable
from batchadmin.ways_forward import GiveOption


def answer(name: str, value: str, condition: str) -> GiveOption:
    value = storable(value)  # it may come from the file, and neither a shell nor a form takes a NUL
    if shlex.quote(value) == value:
        return GiveOption(name, value, condition, wording="{condition}, add {flag}")
    # The wording may not hold a user's text, so it has only the quotes that a shell needs.
    quote = '"' if "'" in value else "'"
    return GiveOption(name, value, condition, wording=f"{{condition}}, add {{name}}={quote}{{value}}{quote}")
