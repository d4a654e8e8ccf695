"""The command line: `python -m sennit compare model.onnx`."""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ._compare import as_text, compare
from ._core import Error

Value = TypeVar("Value")


def whole_number(text: str, least: int = 0, most: int = 2**31 - 1) -> int:
    if not (text.strip().isdecimal() and least <= int(text) <= most):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number from {least} to {most}')
    return int(text)


def amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f'"{text}" is not a finite number of at least 0')
    return float(text)


def shape(text: str) -> tuple[int, ...]:
    return tuple(map(whole_number, text.split(","))) if text else ()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m sennit")
    summary = "Prints the error and the speed of an ONNX model in Sennit, beside ONNX Runtime."
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "compare",
        help=summary,
        description=summary,
        epilog="An input without a file gets made-up values. The exit status is 1 if the model or "
        "an input is refused, or if an output differs.",
    )
    command.add_argument("model", metavar="MODEL", type=Path, help="a .onnx file")
    command.add_argument(
        "--input",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="a .npy file for the model's next input",
    )
    for flag, value, text in (
        ("--named-input", "FILE", "a .npy file for this input, or for a sequence's next tensor"),
        ("--shape", "SHAPE", "the shape of this input, such as 1,3,224,224"),
        ("--axis", "EXTENT", "the extent of each open axis of this name, such as: batch 8"),
    ):
        command.add_argument(
            flag, metavar=("NAME", value), nargs=2, action="append", default=[], help=text
        )
    command.add_argument(
        "--threads",
        metavar="N,...",
        type=lambda text: [whole_number(one, 1, 4096) for one in text.split(",")],
        default="1,2",
        help="the numbers of threads to time (default: %(default)s)",
    )
    command.add_argument(
        "--rounds",
        metavar="N",
        type=lambda text: whole_number(text, 1),
        default=3,
        help="the turns of each runtime at each number of threads (default: %(default)s)",
    )
    command.add_argument(
        "--seconds",
        type=amount,
        default=0.5,
        help="the time of a turn, which has at least 3 runs (default: %(default)s)",
    )
    command.add_argument(
        "--tolerance",
        type=amount,
        help="the relative error that a float output may have (default: 1e-4; float16: 1e-2)",
    )
    command.add_argument("--json", action="store_true", help="print one JSON object")
    settings = parser.parse_args()

    def by_name(
        flag: str, pairs: list[list[str]], read: Callable[[str], Value]
    ) -> dict[str, Value]:
        values = {}
        for name, text in pairs:
            if name in values:
                command.error(f'argument {flag}: "{name}" is given twice')
            try:
                values[name] = read(text)
            except argparse.ArgumentTypeError as error:
                command.error(f"argument {flag}: {error}")
        return values

    settings.shape = by_name("--shape", settings.shape, shape)
    settings.axis = by_name("--axis", settings.axis, whole_number)
    settings.named_input = [(name, Path(file)) for name, file in settings.named_input]
    return settings


def write(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Python would flush the stream again as it exits, and report the failure a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Error("cannot write to standard output.") from error


def main() -> int:
    settings = parse_arguments()
    try:
        report = compare(settings)
        write(json.dumps(report) if settings.json else as_text(report))
        if differing := [f'"{one["name"]}"' for one in report["outputs"] if not one["agrees"]]:
            raise Error(f"these outputs differ from ONNX Runtime's: {', '.join(differing)}.")
    except (Error, OSError, MemoryError, ValueError) as error:
        print(f"sennit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
