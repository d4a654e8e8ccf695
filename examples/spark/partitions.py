"""Reads an example's data on the driver, and writes a task's partition of it as that example's."""

import csv
import gzip
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Record(NamedTuple):
    """A block of images, or a video."""

    part: str
    number: int
    values: Any
    labels: Any


def read_idx(path: Path) -> Any:
    data = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    shape = struct.unpack_from(f">{data[3]}I", data, 4)
    return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def write_idx(path: Path, array: Any) -> None:
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    path.write_bytes(header + array.tobytes())


# The headings that examples/training/video_table.hpp knows.
FIRSTS = ["first_row", "first_frame", "start_frame", "first", "start", "offset"]
COUNTS = ["frames", "num_frames", "frame_count", "length", "count"]


def heading_of(text: str) -> str:
    return text.lstrip("# ").lower().replace(" ", "_").replace("-", "_")


def is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()


def read_video_table(path: Path, rows: int) -> list[slice]:
    """Each video's rows, by the rules of examples/training/video_table.hpp."""
    lines = path.read_text("utf-8-sig").split("\n")
    if videos := read_video_list(lines, rows):
        return videos
    for separator in "\t,;| ":
        for top, line in enumerate(lines):
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [heading_of(name.strip()) for name in header]
            first, count = (
                [names.index(n) for n in known if n in names] for known in (FIRSTS, COUNTS)
            )
            if first and count:
                layout = (first[0], count[0], len(names))
                table = read_rows(path, lines, top + 1, separator, layout)
                return video_rows(path, table, layout, rows)
    content = [line for line in lines if line.strip() and not line.startswith(("# ", "sep="))]
    for separator in "\t,;| " if content else "":
        if len(next(csv.reader(content, delimiter=separator, skipinitialspace=True))) == 3:
            table = read_rows(path, lines, 0, separator, (1, 2, 3))
            return video_rows(path, table, (1, 2, 3), rows)
    raise ValueError(f"{path}: a line must name the columns first_row and frames.")


def read_video_list(lines: list[str], rows: int) -> list[slice]:
    """Perhaps a header, and then lines that end in a first row and a count. Or else nothing."""
    table = [line.split() for line in lines if line.strip()]
    header = heading_of(" ".join(table.pop(0))) if table and not is_number(table[0][-1]) else ""
    videos = []
    for words in table:
        is_name = not words[0].startswith("#") and words[0].lower() != "total"
        if len(words) < 3 or not is_name or not all(map(str.isdecimal, words[-2:])):
            return []
        first, count = map(int, words[-2:])
        if not 0 < count <= rows - first:
            return []
        videos.append(slice(first, first + count))
    has_third_number = any(len(words) > 3 and is_number(words[-3]) for words in table)
    if header.endswith("first_row_frames") or not (header or has_third_number):
        return videos
    headings = set(header.replace('"', "").split("_"))
    if headings & set(FIRSTS) and headings & set(COUNTS):
        return []
    starts, stops = sorted(v.start for v in videos), sorted(v.stop for v in videos)
    return videos if [*starts, rows] == [0, *stops] else []


def read_rows(
    path: Path, lines: list[str], top: int, separator: str, layout: tuple[int, int, int]
) -> list[list[str]]:
    """From the line with the index `top` on, without empty rows, comments and Excel's `sep=`."""

    def looks_like_row(line: str) -> bool:
        fields = line.split(None if separator == " " else separator)
        return len(fields) == layout[2] and is_number(fields[layout[0]].strip())

    table = []
    text = (line + "\n" for line in lines[top:])
    records = csv.reader(text, delimiter=separator, skipinitialspace=True)
    end = top
    for record in records:
        start, end = end, top + records.line_num
        place = f"{path}: line {start + 1}"
        if sum(map(looks_like_row, lines[start:end])) > 1:
            raise ValueError(f"{place} opens a quote that runs over lines that look like rows.")
        if lines[start].startswith("# "):
            if looks_like_row(lines[start]) or end > start + 1:
                raise ValueError(f"{place} may be a row or a comment; quote its name or delete it.")
        elif any(map(str.strip, record)) and not record[0].startswith("sep="):
            table.append([field.strip() for field in record])
    return table


def video_rows(
    path: Path, table: list[list[str]], layout: tuple[int, int, int], rows: int
) -> list[slice]:
    """`layout` has the columns of the first row and of the count, and the number of columns."""
    videos = []
    for record in table:
        fields = [record[i].removesuffix(".0") for i in layout[:2] if len(record) == layout[2]]
        first, count = map(int, fields) if fields and all(map(str.isdecimal, fields)) else (0, 0)
        if not 0 < count <= rows - first or record[0].lower() == "total":
            raise ValueError(f"{path}: {record} must be a video within the arrays' {rows} rows.")
        videos.append(slice(first, first + count))
    return videos


class Images:
    """Every task gets all test images, since the first evaluates alone."""

    program = "train_distributed"

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def records(self, tasks: int) -> Iterator[tuple[int, Record]]:
        for part in ("train", "t10k"):
            images = read_idx(self.folder / f"{part}-images-idx3-ubyte")
            labels = read_idx(self.folder / f"{part}-labels-idx1-ubyte")
            for task in range(tasks):
                own = slice(task, None, tasks) if part == "train" else slice(None)
                yield task, Record(part, task, images[own], labels[own])

    def write(self, part: str, records: list[Record], to: Path) -> None:
        write_idx(to / f"{part}-images-idx3-ubyte", np.concatenate([r.values for r in records]))
        write_idx(to / f"{part}-labels-idx1-ubyte", np.concatenate([r.labels for r in records]))


class Videos:
    """The tasks get runs of neighbours, so the workers put them together in the files' order."""

    program = "train_neuron_parallel"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.classes = (folder / "classes.txt").read_bytes()

    def records(self, tasks: int) -> Iterator[tuple[int, Record]]:
        for part in ("train", "test"):
            features = np.load(self.folder / f"{part}_features.npy")
            labels = np.load(self.folder / f"{part}_labels.npy")
            rows = read_video_table(self.folder / f"{part}_videos.tsv", len(features))
            if len(rows) < tasks:
                raise ValueError(f"{tasks} tasks cannot share {len(rows)} {part} videos.")
            for number, own in enumerate(rows):
                yield number * tasks // len(rows), Record(part, number, features[own], labels[own])

    def write(self, part: str, records: list[Record], to: Path) -> None:
        (to / "classes.txt").write_bytes(self.classes)
        np.save(to / f"{part}_features.npy", np.concatenate([r.values for r in records]))
        np.save(to / f"{part}_labels.npy", np.concatenate([r.labels for r in records]))
        counts = [len(record.labels) for record in records]
        lines = (f"{i}\t{sum(counts[:i])}\t{count}\n" for i, count in enumerate(counts))
        (to / f"{part}_videos.tsv").write_text("video\tfirst_row\tframes\n" + "".join(lines))
