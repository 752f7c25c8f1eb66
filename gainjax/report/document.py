"""The frame of a page, which needs no network and has no script."""

from importlib import resources

from gainjax.report.markup import Content, Markup, element

HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def document(title: str, is_synthetic: bool, sections: Content, lead: Content = "") -> str:
    notice = element("p", "Trained on synthetic data: these figures say nothing about any real log.", class_="notice")
    style = Markup(resources.files(__package__).joinpath("style.css").read_text())
    head = element("head", HEAD, element("title", title), element("style", style))
    body = element("body", element("h1", title), notice if is_synthetic else "", lead, element("main", sections))
    return "<!doctype html>\n" + element("html", head, body, lang="en")


def section(title: str, note: str, content: Content, wide: bool = False) -> Markup:
    return element("section", element("h2", title), element("p", note), content, class_="wide" if wide else "")
