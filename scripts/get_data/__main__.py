"""The command line, and the writing of a set's folder."""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from . import DataError, Files
from .download import download
from .sets import SETS, DataSet


def _write(folder: Path, files: Files) -> None:
    """Writes beside the folder and then renames, so that the folder appears whole or not at all.

    The rename fails if someone has put a file there in the meantime.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".get-data-", dir=folder.parent) as temporary:
        staged = Path(temporary) / folder.name
        staged.mkdir()
        for name, contents in files.items():
            with (staged / name).open("wb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
        staged.rename(folder)


def _get(data: DataSet, root: Path, mirror: str | None) -> None:
    source = data.source
    print(f"{data.credit}\nTerms: {data.terms}")
    print(f"Source: https://github.com/{source.repository}/tree/{source.commit}", flush=True)
    folder = root / data.folder
    if folder.is_dir() and any(folder.iterdir()):
        print(f"{folder} is already there, and is left as it is. Move it away to fetch it anew.")
        return
    if folder.is_symlink() or folder.is_file():
        raise DataError(f"{folder} is a file or a link. Move it away, or set SENNIT_DATA.")
    files = data.lay_out(download(source, mirror))
    try:
        _write(folder, files)
    except OSError as error:
        raise DataError(
            f"cannot write {folder}: {error.strerror}. SENNIT_DATA names another place."
        ) from error
    print(f"Wrote {folder}.")


def main(sets: dict[str, DataSet]) -> int:
    parser = argparse.ArgumentParser(
        prog="get-data",
        description="Fetches the examples' public data from GitHub, checks it, and lays it out in "
        "$SENNIT_DATA, or else in ./data. A folder that has files is left as it is.",
    )
    parser.add_argument("names", nargs="+", choices=sets, metavar="NAME", help=", ".join(sets))
    parser.add_argument(
        "--mirror",
        metavar="URL",
        type=lambda url: url.rstrip("/"),
        help="a server with the paths of raw.githubusercontent.com and codeload.github.com",
    )
    arguments = parser.parse_args(sys.argv[1:] or ["--help"])
    root = Path(os.environ.get("SENNIT_DATA") or "data")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # It cleans up as Ctrl-C does.
    try:
        for name in arguments.names:
            _get(sets[name], root, arguments.mirror)
    except (DataError, OSError) as error:
        print(f"get-data: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(SETS))
