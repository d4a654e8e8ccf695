"""Reads the benchmarks' Markdown tables, and writes tables into the marked places of a page."""

import itertools
import re
import statistics
from pathlib import Path

Row = dict[str, str]
Table = list[Row]
MEAN = "Geometric mean"


def parse(text: str) -> list[Table]:
    """Returns each table of the text, as rows that map a column's heading to its cell."""
    tables = []
    for is_table, lines in itertools.groupby(text.splitlines(), lambda line: line[:1] == "|"):
        if is_table:
            head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
            tables.append([dict(zip(head, row, strict=True)) for row in rows])
    return tables


def name_of(row: Row) -> str:
    return next(iter(row.values()))


def numbers(cell: str) -> list[float]:
    """Returns a cell's figures, of which there is one for each number of threads."""
    return [float(figure) for figure in cell.split(",")]


def cell_of(figures: list[float]) -> str:
    return ", ".join(f"{figure:.2f}" for figure in figures)


def select(table: Table, *headings: str) -> Table:
    """Keeps the first column and those that are named, and drops the rows of means."""
    return [
        {heading: row[heading] for heading in (next(iter(row)), *headings)}
        for row in table
        if not name_of(row).startswith(MEAN)
    ]


def with_mean(table: Table) -> Table:
    """Adds a row with the geometric mean of each speed-up, whose heading has the word "vs"."""
    mean = dict.fromkeys(table[0], "") | {next(iter(table[0])): MEAN}
    for heading in table[0]:
        if "vs" in heading.split():
            by_threads = zip(*(numbers(row[heading]) for row in table), strict=True)
            mean[heading] = cell_of([statistics.geometric_mean(one) for one in by_threads])
    return [*table, mean]


def markdown(table: Table) -> str:
    def line(cells: list[str]) -> str:
        is_mean = cells[0] == MEAN
        return "| " + " | ".join(f"**{one}**" if is_mean and one else one for one in cells) + " |"

    _, *cells = table[0].values()
    rule = "|---|" + "".join("--:|" if cell[:1].isdigit() else "---|" for cell in cells)
    return "\n".join([line(list(table[0])), rule, *(line(list(row.values())) for row in table)])


def fill(page: Path, parts: dict[str, Table | str]) -> None:
    """Replaces the lines between `<!-- NAME -->` and `<!-- end -->` with each part."""
    text = page.read_text(encoding="utf-8")
    for name, part in parts.items():
        place = re.search(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", text, re.DOTALL)
        if place is None:
            raise SystemExit(f"{page} has no place that starts with <!-- {name} -->.")
        lines = part if isinstance(part, str) else markdown(part)
        text = f"{text[: place.start()]}{lines}\n{text[place.end() :]}"
    page.write_text(text, encoding="utf-8")
