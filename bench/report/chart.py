"""Draws the README's chart: a panel of bars for each table of models."""

from collections.abc import Iterator
from html import escape

from tables import MEAN, Table, name_of, numbers

GAINS = "vs the faster"
COLOURS = ("#1f5fa8", "#8fbce6")
# A panel's width, and the parts of it for the names and for the bars; the top margin; a row.
WIDTH, NAMES, BARS, TOP, PITCH = 300, 125, 125, 40, 20


def label(x: float, y: float, text: str, anchor: str = "start", bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{weight}>{escape(text)}</text>'


def bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{colour}"/>'


def panel(title: str, table: Table, left: int, unit: float) -> Iterator[str]:
    zero, height = left + NAMES, PITCH * len(table)
    yield label(left + WIDTH / 2, TOP - 16, title, "middle", bold=True)
    for index, row in enumerate(table):
        y, is_mean, gains = TOP + (index + 0.5) * PITCH, name_of(row) == MEAN, numbers(row[GAINS])
        yield label(zero - 6, y + 4, name_of(row), "end", is_mean)
        for threads, gain in enumerate(gains):
            yield bar(zero, y - 7 + 7 * threads, gain * unit, 7, COLOURS[threads])
        figures = ", ".join(f"{gain:.1f}" for gain in gains)
        yield label(zero + max(1, *gains) * unit + 4, y + 4, figures, bold=is_mean)
    yield bar(zero + unit, TOP - 4, 1, height + 8, "#c0392b")
    yield label(zero + unit, TOP + height + 17, "1x: the faster peer", "middle")


def draw(tables: dict[str, Table], caption: str) -> str:
    """Returns an SVG image, in which all panels have one scale."""
    most = max(max(numbers(row[GAINS])) for table in tables.values() for row in table)
    width, height = WIDTH * len(tables), TOP + PITCH * max(map(len, tables.values())) + 50
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"',
        '     font-family="sans-serif" font-size="11" fill="#222">',
        bar(0, 0, width, height, "white"),
    ]
    for index, (title, table) in enumerate(tables.items()):
        lines += panel(title, table, index * WIDTH, BARS / most)
    for index, name in enumerate(("1 thread", "2 threads")):
        lines.append(bar(20 + 90 * index, height - 19, 14, 7, COLOURS[index]))
        lines.append(label(38 + 90 * index, height - 12, name))
    return "\n".join([*lines, label(width - 20, height - 12, caption, "end"), "</svg>\n"])
