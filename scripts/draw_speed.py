"""Draws the README's chart from the benchmarks' tables in a Markdown file.

Usage: draw_speed.py docs/performance.md >docs/images/speed.svg
"""

import itertools
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

Rows = dict[str, list[float]]


class Panel(NamedTuple):
    title: str
    names: str  # the heading of its table's first column
    gains: str  # and that of the speed-ups, which are pairs for 1 and 2 threads


PANELS = (
    Panel("MEC's layers, against oneDNN", "Layer", "vs oneDNN"),
    Panel("Networks, against ONNX Runtime", "Model", "vs ONNX Runtime"),
    Panel("LSTMs, against the fastest peer", "Steps, batch, inputs, hidden", "vs the fastest"),
)
COLOURS = ("#1f5fa8", "#8fbce6")
WIDTH, LABELS, BARS, TOP, HEIGHT = 300, 115, 145, 40, 270


def read_rows(text: str, panel: Panel) -> Rows:
    """Of the first table that has both columns."""
    for is_table, lines in itertools.groupby(text.splitlines(), lambda line: line[:1] == "|"):
        head, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in lines)
        if is_table and head[0] == panel.names and panel.gains in head:
            column = head.index(panel.gains)
            return {row[0]: [float(gain) for gain in row[column].split(",")] for row in rows[1:]}
    sys.exit(f'No table has the columns "{panel.names}" and "{panel.gains}".')


def label(x: float, y: float, text: str, anchor: str = "start", bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{weight}>{text}</text>'


def bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{colour}"/>'


def draw(panel: Panel, rows: Rows, left: int, most: int) -> Iterator[str]:
    zero, unit, pitch = left + LABELS, BARS / most, HEIGHT / len(rows)
    yield label(left + WIDTH / 2, TOP - 16, panel.title, "middle", bold=True)
    for index, (name, gains) in enumerate(rows.items()):
        y, is_mean = TOP + (index + 0.5) * pitch, name == "Geometric mean"
        yield label(zero - 6, y + 4, name, "end", is_mean)
        for threads, gain in enumerate(gains):
            yield bar(zero, y - 7 + 7 * threads, gain * unit, 7, COLOURS[threads])
        figures = ", ".join(f"{gain:.1f}" for gain in gains)
        yield label(zero + max(1, *gains) * unit + 4, y + 4, figures, bold=is_mean)
    yield bar(zero + unit, TOP - 4, 1, HEIGHT + 8, "#c0392b")
    yield label(zero + unit, TOP + HEIGHT + 17, "1x: the peer", "middle")


def main() -> None:
    text = Path(sys.argv[1]).read_text(encoding="utf-8")
    tables = [read_rows(text, panel) for panel in PANELS]
    most = math.ceil(max(max(gains) for rows in tables for gains in rows.values()))
    width, height = WIDTH * len(PANELS), TOP + HEIGHT + 50
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"')
    print('     font-family="sans-serif" font-size="11" fill="#222">')
    print(bar(0, 0, width, height, "white"))
    for index, (panel, rows) in enumerate(zip(PANELS, tables, strict=True)):
        print(*draw(panel, rows, index * WIDTH, most), sep="\n")
    for index, name in enumerate(("1 thread", "2 threads")):
        print(bar(20 + 90 * index, height - 19, 14, 7, COLOURS[index]))
        print(label(38 + 90 * index, height - 12, name))
    note = "An LSTM's name is its steps, batch, inputs and units."
    print(label(width - 20, height - 12, note, "end"))
    print("</svg>")


if __name__ == "__main__":
    main()
