"""HTML and SVG in which a plain `str` is always text: only `element` makes markup."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

from ..wording import printable


class Markup(str):
    """Text that has been escaped."""


Content: TypeAlias = "str | Iterable[Content] | None"  # a `str` that is not `Markup` is text
Attribute = str | float | None


def joined(parts: Iterable[Content], separator: str = "") -> Markup:
    return Markup(separator.join(_escaped(part) for part in parts if part is not None))


def _escaped(part: str | Iterable[Content]) -> str:
    if type(part) is Markup:
        return part
    return html.escape(printable(part), quote=False) if isinstance(part, str) else joined(part)


def element(tag: str, /, *content: Content, **attributes: Attribute) -> Markup:
    """`tag` may be followed by classes, as in `div.card.wide`. An attribute of None is left out."""
    name, *classes = tag.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{round(value, 1) if type(value) is float else html.escape(str(value))}"'
        for key, value in given.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{joined(content)}</{name}>")
