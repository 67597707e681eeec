"""Writes the signatures in the manual from the code. Run `make docs` after changing a public one.

In a block that is fenced as `pyi`, each line that begins with a name stands for that name's signature.
"""

import dataclasses
import inspect
import re
from functools import cached_property
from pathlib import Path

import django

import batchadmin

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(?<=```pyi\n).*?(?=```)", re.DOTALL)
LINE_LENGTH = 100


class Text(str):
    """`inspect` prints it without quotes."""

    def __repr__(self):
        return str(self)


def names_in(page):
    return [name for block in BLOCK.findall(page) for name in _names_in_block(block)]


def _names_in_block(block):
    return re.findall(r"(?m)^\w[\w.]*", block)


def public(name):
    from batchadmin import testing

    return getattr(batchadmin if name in batchadmin.__all__ else testing, name)


def with_current_signatures(page):
    return BLOCK.sub(lambda block: "".join(f"{describe(name)}\n" for name in _names_in_block(block[0])), page)


def describe(name):
    owner_name, _, member_name = name.partition(".")
    owner = public(owner_name)
    if not member_name:
        return _call(name, owner)
    member = inspect.getattr_static(owner, member_name, None)
    if inspect.isfunction(member):
        return _call(name, member)
    if isinstance(member, property):
        return f"{name}: {_type_text(member.fget.__annotations__['return'])}"
    if isinstance(member, cached_property):
        return f"{name}: {_type_text(member.func.__annotations__['return'])}"
    if member_name in owner.__annotations__:
        return f"{name}: {_type_text(owner.__annotations__[member_name])}"
    return f"{name}: {type(getattr(owner, member_name)).__name__}"


def _call(name, function):
    signature = inspect.signature(function)
    parameters = [_readable(each, function) for each in signature.parameters.values() if each.name != "self"]
    returns = ""
    if inspect.isgeneratorfunction(getattr(function, "__wrapped__", None)):
        returns = " -> ContextManager[None]"
    elif not inspect.isclass(function):
        returns = f" -> {_type_text(signature.return_annotation)}"
    one_line = f"{name}{inspect.Signature(parameters)}{returns}"
    if len(one_line) <= LINE_LENGTH:
        return one_line

    lines = []
    has_star = False
    for parameter in parameters:
        if parameter.kind is parameter.KEYWORD_ONLY and not has_star:
            lines.append("*")
        has_star = has_star or parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        lines.append(str(parameter))
        if parameter.kind is parameter.POSITIONAL_ONLY:
            lines.append("/")
    return f"{name}(\n" + "".join(f"    {line},\n" for line in lines) + f"){returns}"


def _readable(parameter, function):
    if parameter.annotation is not parameter.empty:
        parameter = parameter.replace(annotation=Text(_type_text(parameter.annotation)))
    if parameter.default is parameter.empty:
        return parameter
    default = parameter.default
    if dataclasses.is_dataclass(function):
        (field,) = [each for each in dataclasses.fields(function) if each.name == parameter.name]
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
    return parameter.replace(default=Text(_without_modules(repr(default))))


def _type_text(annotation):
    if isinstance(annotation, str):
        return annotation
    if inspect.isclass(annotation):
        text = annotation.__name__
    else:
        text = _without_modules(inspect.formatannotation(annotation))
    return text.replace("'Run'", "Run").replace("RunView", "Run")


def _without_modules(text):
    return re.sub(r"\b(?:[a-z_]\w*\.)+(?=[A-Za-z])", "", text)


if __name__ == "__main__":
    django.setup()
    for path in DOCS.rglob("*.md"):
        path.write_text(with_current_signatures(path.read_text()))
