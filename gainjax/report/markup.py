"""HTML built from elements, in which any plain string is text."""

import html
from collections.abc import Iterable


class Markup(str):
    """Finished HTML, the only kind of string that `element` does not escape."""


Content = str | Iterable["Content"]


def element(tag: str, *content: Content, **attributes: object) -> Markup:
    """`element("a", "x < y", class_="b")` is `<a class="b">x &lt; y</a>`."""
    pairs = ((name.rstrip("_").replace("_", "-"), value) for name, value in attributes.items())
    opening = "".join(f' {name}="{html.escape(_spelt(value))}"' for name, value in pairs)
    return Markup(f"<{tag}{opening}>{_joined(content)}</{tag}>")


def _spelt(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else html.escape(content)
    return "".join(map(_joined, content))
