"""Changes that keep an input's shape. Changes to single bytes seldom do, so most of those are refused at once."""

import re

_VALUE = re.compile(rb"[\w.+-]+")


def with_another_value(data, words, chance):
    """One value gives way to a word or to another value, or gets that beside it."""
    values = list(_VALUE.finditer(data))
    if not values:
        return data
    old = chance.choice(values)
    other = chance.choice(words) if chance.random() < 0.7 else chance.choice(values)[0]
    new = chance.choice([other, other, old[0] + other, other + old[0], b""])
    return data[: old.start()] + new + data[old.end() :]


def with_a_line_copied(data, chance):
    lines = data.split(b"\n")
    lines.insert(chance.randint(1, len(lines)), chance.choice(lines))
    return b"\n".join(lines)
