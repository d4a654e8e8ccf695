"""Turns the downloaded files into those that the examples read."""

import csv
import gzip
import io
import tarfile
from pathlib import PurePosixPath

from . import Files


def without_folders(files: Files) -> Files:
    return {PurePosixPath(path).name: contents for path, contents in files.items()}


def recordings(files: Files) -> Files:
    """Gives the WAV files, which the template reads, and one archive of them for the benchmarks."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in sorted(files):
            member = tarfile.TarInfo(path)
            member.size = len(files[path])
            archive.addfile(member, io.BytesIO(files[path]))
    return {**without_folders(files), "fsdd.tar.gz": gzip.compress(packed.getvalue(), mtime=0)}


def sentences(files: Files) -> Files:
    """Shortens Multi30k's names to PART.LANGUAGE."""
    return {
        name.replace(".lc.norm.tok", "").replace("test_2016_flickr", "test2016"): contents
        for name, contents in without_folders(files).items()
    }


def monthly_series(files: Files) -> Files:
    """Keeps the date and the first value. A missing month gets a row with no value."""
    (table,) = files.values()
    header, *rows = csv.reader(table.decode().splitlines())
    values = {12 * int(row[0][:4]) + int(row[0][5:7]) - 1: row[1] for row in rows}
    lines = [f"{header[0]},{header[1]}\n"]
    for month in range(min(values), max(values) + 1):
        lines.append(f"{month // 12}-{month % 12 + 1:02}-01,{values.get(month, '')}\n")
    return {"series.csv": "".join(lines).encode()}
