"""HTML in which every string is text, unless it was built here."""

import html
from collections.abc import Iterable


class Markup(str):
    pass


Content = str | Iterable["Content"]


def tag(name: str, *children: Content, **attributes: object) -> Markup:
    """`class_` gives class, and `data_tip` gives data-tip."""
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{spelled}>{join(children)}</{name}>")


def join(content: Content) -> Markup:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else Markup(html.escape(content))
    return Markup("".join(map(join, content)))
