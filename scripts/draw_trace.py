"""Draws a trace of run_model as SVG, with a row for each worker."""

import argparse
import json
from html import escape
from pathlib import Path

WIDTH, LEFT, ROW = 900, 70, 34
COLOURS = {"conv": "#4e79a7", "window": "#f28e2b", "product": "#59a14f"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    events = json.loads(parser.parse_args().trace.read_text())["traceEvents"]
    end = max(event["ts"] + event["dur"] for event in events)
    rows = 1 + max(event["tid"] for event in events)
    scale = (WIDTH - LEFT - 10) / end
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{ROW * rows + 34}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    for row in range(rows):
        print(f'<text x="6" y="{ROW * row + 25}">worker {row}</text>')
    for event in events:
        print(
            f'<rect x="{LEFT + scale * event["ts"]:.1f}" y="{ROW * event["tid"] + 8}" '
            f'width="{scale * event["dur"]:.1f}" height="{ROW - 8}" stroke="white" '
            f'stroke-width=".6" fill="{COLOURS.get(event["cat"], "#888")}" '
            f'opacity="{0.45 if event["args"]["helps"] else 1}">'
            f"<title>{escape(event['name'])}</title></rect>"
        )
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        print(
            f'<text x="{LEFT + scale * end * share:.0f}" y="{ROW * rows + 20}" '
            f'text-anchor="{anchor}">{end * share / 1000:.2f} ms</text>'
        )
    print("</svg>")


if __name__ == "__main__":
    main()
