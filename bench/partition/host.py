"""The period that `partition --chip host` predicts, beside the one that `run_model` then measures.

Each argument is a folder with model.onnx and input_0.npy, input_1.npy, ...
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any


def run(*command: object) -> Any:
    return json.loads(subprocess.check_output([*map(str, command), "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="+", type=Path)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    examples = Path(__file__).parent / "../../build/release/examples"
    parser.add_argument("--examples", type=Path, default=examples)
    given = parser.parse_args()
    print("| Model | Predicted, ms | Measured | Predicted / measured |\n|---|--:|--:|--:|")
    for folder in given.folder:
        model = [
            folder / "model.onnx",
            *(f"--input={f}" for f in sorted(folder.glob("input_*.npy"))),
        ]
        rows = []
        for _ in range(given.rounds):
            with tempfile.NamedTemporaryFile() as stages:
                options = ["--chip", "host", "--cores", given.cores, "--evaluations", 20000]
                period = run(given.examples / "partition", *model, *options, "--out", stages.name)[
                    "period"
                ]
                options = [
                    "--executor",
                    "pipeline",
                    "--stages",
                    stages.name,
                    "--threads",
                    given.cores,
                ]
                repeat = max(40, round(700 / period))
                timed = run(given.examples / "run_model", *model, *options, "--repeat", repeat)
            rows.append((period, timed["streamed_ms"], period / timed["streamed_ms"]))
        medians = (f"{statistics.median(column):.3g}" for column in zip(*rows, strict=True))
        print(f"| {folder.name} | {' | '.join(medians)} |", flush=True)


if __name__ == "__main__":
    main()
