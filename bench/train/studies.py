"""Runs the training examples with other arguments, and prints a table for each study.

The study `translation` needs the Python of scripts/install-peers --python, for sacreBLEU.
"""

import argparse
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

Figures = dict[str, float]


class Runner:
    def __init__(self, examples: Path, folder: Path, seeds: int) -> None:
        self.examples, self.folder, self.seeds = examples, folder, seeds
        self.known: dict[str, Figures] = {}
        self.prefix: list[str] = []
        self.average: Callable[[Iterable[float]], float] = statistics.mean

    def out(self, line: str) -> Path:
        return self.folder / str(list(self.known).index(line))

    def run(self, line: str) -> Figures:
        """`line` is an example and its arguments. None runs twice."""
        if line not in self.known:
            self.known[line] = {}
            name, *arguments = line.split()
            command = [*self.prefix, str(self.examples / name), *arguments, "--json"]
            command += ["--out", str(self.out(line))]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                sys.exit(f"{line}: {done.stderr}")
            figures = json.loads(done.stdout)  # null is a target that was never reached
            self.known[line] = {k: math.inf if v is None else v for k, v in figures.items()}
        return self.known[line]

    def table(self, name: str, rows: Iterable[str], columns: Sequence[str], seeds: int = 0) -> None:
        """Averages over seeds. The rows take turns, and "{}" in one is the plain run's weights."""
        samples: dict[str, list[Figures]] = {row: [] for row in rows}
        for seed, row in itertools.product(range(seeds or self.seeds), samples):
            plain = f"{name} --seed {seed}"
            if "{}" in row:
                self.run(plain)
            weights = self.out(plain) / "weights.safetensors" if "{}" in row else ""
            samples[row].append(self.run(f"{plain} {row.format(weights)}".strip()))
        print(f"\n| {name} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
        for row, runs in samples.items():
            means = (self.average(run[column] for run in runs) for column in columns)
            cells = (f"{mean:.0f}" if mean >= 1000 else f"{mean:.4g}" for mean in means)
            print(f"| {row or 'defaults'} | {' | '.join(cells)} |", flush=True)


def sweep(runner: Runner) -> None:
    rates = {"adam": (0.001, 0.003, 0.01), "rmsprop": (0.001, 0.003), "sgd": (0.1, 0.3)}
    rows = [f"--optimiser {name} --learning-rate {rate}" for name in rates for rate in rates[name]]
    rows += [f"--hidden {hidden} --learning-rate 0.003" for hidden in (64, 128, 256)]
    runner.table("train_speech", rows, ["validation_loss", "validation_accuracy", "seconds"], 1)


def buckets(runner: Runner) -> None:
    rows = ["", "--no-buckets", "--no-skip-padding", "--no-buckets --no-skip-padding"]
    runner.table("train_speech", rows, ["padding", "seconds_per_epoch", "accuracy"])


def normalisations(runner: Runner) -> None:
    rows = [f"--normalise {how}" for how in ("dataset", "sequence", "running")]
    runner.table("train_speech", rows, ["validation_accuracy", "accuracy", "drifting_accuracy"])


def bf16(runner: Runner) -> None:
    rows = [f"--hidden 512 --precision {precision}" for precision in ("fp32", "bf16")]
    runner.table("train_speech", rows, ["seconds_per_epoch", "accuracy"])


def low_bits(runner: Runner) -> None:
    tuning = "--init {} --epochs 3 --learning-rate 0.0003"
    rows = ["", *(f"--precision {precision} {tuning}" for precision in ("int8", "int4"))]
    runner.table("train_speech", rows, ["weight_bytes", "accuracy"])


def sentences(runner: Runner) -> None:
    rows = ["--stop-after 100", "--batch 1 --stop-after 1000"]
    runner.table("train_translation", rows, ["frames_per_second"], 1)


def translation(runner: Runner) -> None:
    import sacrebleu

    runner.table("train_translation", [""], ["seconds", "validation_bleu", "bleu"], 1)
    line = "train_translation --seed 0"
    guesses = (runner.out(line) / "translations.txt").read_text().splitlines()
    data = Path(os.environ.get("SENNIT_DATA") or "data")
    references = (data / "translation/test2016.en").read_text().splitlines()
    theirs = sacrebleu.corpus_bleu(guesses, [references], tokenize="none", force=True).score
    print(f"\nsacreBLEU gives {theirs:.4f}.")
    if abs(theirs - runner.run(line)["bleu"]) > 1e-6:
        sys.exit("Our BLEU differs.")


def main() -> None:
    every: list[Callable[[Runner], None]] = [sweep, buckets, normalisations, bf16, low_bits]
    studies = {study.__name__: study for study in [*every, sentences, translation]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="+", choices=studies)
    parser.add_argument("--seeds", type=int, default=3)
    examples = Path(__file__).parent / "../../build/release/examples"
    parser.add_argument("--examples", type=Path, default=examples)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(given.examples, Path(folder), given.seeds)
        for name in given.study:
            studies[name](runner)


if __name__ == "__main__":
    main()
