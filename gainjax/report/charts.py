"""Tables, bars and line plots."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gainjax.report.markup import Content, Markup, element

WIDTH, HEIGHT = 440, 260
LEFT, RIGHT, TOP, BOTTOM = 52, 14, 12, 40

Point = tuple[float, float]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    head = element("tr", (element("th", name) for name in header))
    return element(
        "table", head, (element("tr", (element("td", cell) for cell in row)) for row in rows), class_="scores"
    )


def bars(rows: Sequence[tuple[Content, float, str]]) -> Markup:
    """Rows of a label, a length and the text beside the bar."""
    longest = max(length for _, length, _ in rows)

    def row(label: Content, length: float, text: str) -> Markup:
        bar = element("div", class_="bar", style=f"width:{100 * length / longest if length > 0 else 0:.1f}%")
        return element("tr", element("th", label), element("td", bar, class_="track"), element("td", text))

    return element("table", (row(*entry) for entry in rows), class_="bars")


def intervals(rows: Sequence[tuple[str, float, float]]) -> Markup:
    """Rows of a label, a mean and a spread, as dots with whiskers on one scale."""
    ticks = _ticks([mean + sign * spread for _, mean, spread in rows for sign in (-1, 1)])

    def x(value: float) -> str:
        return f"{np.interp(value, (ticks[0], ticks[-1]), (4, 96)):.2f}%"

    def row(label: str, shapes: Content) -> Markup:
        return element("tr", element("th", label), element("td", element("svg", shapes, width="100%", height=22)))

    def marks(mean: float, spread: float) -> Content:
        whisker = element("line", x1=x(mean - spread), x2=x(mean + spread), y1=11, y2=11, class_="line")
        grid = (element("line", x1=x(tick), x2=x(tick), y2=22, class_="grid") for tick in ticks)
        return grid, element("g", whisker, element("circle", cx=x(mean), cy=11, r=4), class_="first")

    scale = (element("text", f"{tick:g}", x=x(tick), y=15, text_anchor="middle") for tick in ticks)
    return element("table", (row(label, marks(*rest)) for label, *rest in rows), row("", scale), class_="intervals")


def heat_map(header: Sequence[str], rows: Mapping[str, Sequence[float]]) -> Markup:
    """Cells coloured by sign and shaded by size. Zeros stay blank."""
    largest = max(abs(value) for values in rows.values() for value in values)

    def cell(value: float) -> Markup:
        if not value:
            return element("td")
        colour = f"var(--{'first' if value > 0 else 'second'}) {10 + 55 * abs(value) / largest:.0f}%"
        return element("td", f"{value:+.2f}", style=f"background:color-mix(in srgb, {colour}, var(--paper))")

    head = element("tr", element("th"), (element("th", name, scope="col") for name in header))
    body = (element("tr", element("th", name), map(cell, values)) for name, values in rows.items())
    return element("table", head, body, class_="heat")


def plot(series: Mapping[str, Sequence[Point]], x_label: str, guide: tuple[Point, Point] | None = None) -> Markup:
    """Up to two named lines, and a dashed `guide` between two points."""
    xs, ys = zip(*(point for points in [*series.values(), guide or ()] for point in points), strict=True)
    x_ticks, y_ticks = _ticks(xs), _ticks(ys)

    def x(value: float) -> float:
        return float(np.interp(value, (x_ticks[0], x_ticks[-1]), (LEFT, WIDTH - RIGHT)))

    def y(value: float) -> float:
        return float(np.interp(value, (y_ticks[0], y_ticks[-1]), (HEIGHT - BOTTOM, TOP)))

    def line(points: Iterable[Point], style: str) -> Markup:
        return element("polyline", points=" ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in points), class_=style)

    shapes = [line([(x_ticks[0], tick), (x_ticks[-1], tick)], "grid") for tick in y_ticks]
    shapes += [element("text", f"{tick:g}", x=LEFT - 6, y=y(tick) + 4, text_anchor="end") for tick in y_ticks]
    shapes += [
        element("text", f"{tick:g}", x=x(tick), y=HEIGHT - BOTTOM + 16, text_anchor="middle") for tick in x_ticks
    ]
    shapes += [
        element("text", x_label, x=(LEFT + WIDTH) // 2, y=HEIGHT - 4, text_anchor="middle"),
        line(guide or (), "guide"),
    ]
    for style, points in zip(("first", "second"), series.values(), strict=False):
        dots = (element("circle", element("title", f"{a:.4g}, {b:.4f}"), cx=x(a), cy=y(b), r=2.5) for a, b in points)
        shapes.append(element("g", line(points, "line"), dots, class_=style))
    legend = (
        element("span", f"● {name}", class_=style) for style, name in zip(("first", "second"), series, strict=False)
    )
    drawing = element("svg", shapes, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=", ".join(series))
    return element("figure", element("figcaption", legend), drawing)


def _ticks(values: Sequence[float]) -> list[float]:
    """A few round numbers that span `values`."""
    low, high = min(values), max(values)
    span = high - low or abs(high) or 1
    power = 10 ** math.floor(math.log10(span / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 5)
    first = math.floor(low / step)
    return [round(step * index, 12) for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
