"""Streams the XML of a workbook's parts.

It uses the standard library's parser, which is several times as fast as the one that openpyxl takes from defusedxml.
That is safe because a part is checked against the limits before its file is pinned, and the check refuses a document
type, without which there are no entities to expand.
"""

from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, iterparse

from openpyxl.cell.text import Text

from batchadmin.items.files.formats.xlsx_limits import NAMESPACE

MAIN = f"{{{NAMESPACE}}}"  # begins the tag of each element


def elements(source: IO[bytes]) -> Iterator[Any]:
    """Each element, once it has ended. The caller clears those that it has done with."""
    for _, element in iterparse(source):
        yield element


def items_of_list(source: IO[bytes], list_tag: str, item_tag: str) -> Iterator[Element]:
    """Each item until the list ends. None is kept once the next has been asked for."""
    builder = TreeBuilder()
    document = builder.start("document", {})  # a way to reach the list without an event for every start tag
    the_list = None
    for _, element in iterparse(source, ["end"], XMLParser(target=builder)):
        if element.tag == item_tag:
            yield element
            element.clear()
            if the_list is None:
                the_list = next(document.iter(list_tag), Element(list_tag))
            del the_list[:]
        elif element.tag == list_tag:
            return


def text_of(element: Any) -> str:
    """The content of a shared or inline text: its runs joined, without their fonts or phonetic guides."""
    if len(element) == 1 and element[0].tag == f"{MAIN}t":  # the usual case, which needs none of openpyxl's objects
        return element[0].text or ""
    rich_text: Any = Text.from_tree(element)
    return str(rich_text.content)
