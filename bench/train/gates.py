"""Accuracy against compute, for D-LSTM's gates and their rivals. docs/d-lstm.md has the method.

Run it with the Python of scripts/install-peers --python. Results are kept in the folder, so a run
that was stopped goes on. It prints tables, and draws gates.svg.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gate_tasks
import skip_rnn

HERE = Path(__file__).parent
EVERIES = [2, 4, 8, 16, 32]
SEEDS = 5
EPOCHS = 20
T_95 = 2.776  # Student's t for five seeds
COLOURS = {
    "lstm": "#000000",
    "subsample": "#999999",
    "average": "#1f77b4",
    "skip-rnn": "#2ca02c",
    "fixed-gate": "#e6ab02",
    "learned-gate": "#d62728",
}
# The units, the frames that the first weights remember, and the frames that Skip RNN averages.
TASKS = {"salads": (128, 0, 1), "digits": (64, 150, 4)}
TITLES = {"salads": "50 Salads", "digits": "Constructed streams of digits"}

Result = dict[str, float]
Curves = dict[str, dict[int, list[Result]]]


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def train_seeds(program: Path, folder: Path, method: str, every: int) -> list[Result]:
    """A gate reads means of as many frames as the first seed's validation likes best."""
    hidden, memory, _ = TASKS[folder.name]

    def train(pool: int, seed: int) -> Result:
        options = {"method": method, "every": every, "pool": pool, "seed": seed}
        options |= {"hidden": hidden, "memory": memory, "epochs": EPOCHS}
        flags = [f"--{key}={value}" for key, value in options.items()]
        command = [str(program), str(folder), *flags]
        path = folder / f"{method}-{every}-{pool}-{seed}.json"
        result: Result = remembered(path, lambda: json.loads(subprocess.check_output(command)))
        return result | {"pool": pool}

    pools = [pool for pool in (1, 2, 4, 8) if pool == 1 or (pool < every and "gate" in method)]
    pool = max(pools, key=lambda pool: train(pool, 0)["validation"])
    return [train(pool, seed) for seed in range(SEEDS)]


def train_skip_rnn(folder: Path, parts: gate_tasks.Parts) -> dict[int, list[Result]]:
    hidden, memory, pool = TASKS[folder.name]
    everies = [every for every in EVERIES if every > pool]
    runs = [every for every in everies for _ in range(SEEDS)]
    results = remembered(
        folder / "skip-rnn.json", lambda: skip_rnn.train(parts, runs, pool, hidden, memory, EPOCHS)
    )
    return {every: results[i * SEEDS : (i + 1) * SEEDS] for i, every in enumerate(everies)}


def mean_of(results: list[Result], key: str) -> float:
    return statistics.fmean(result[key] for result in results)


def interval_of(results: list[Result]) -> float:
    return T_95 * statistics.stdev(result["test"] for result in results) / math.sqrt(SEEDS)


def print_table(task: str, curves: Curves) -> None:
    print(f"\n{TITLES[task]}\n\n| Method | Budget | Kept | Pool | Speed-up | Validation | Test |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for method, curve in curves.items():
        for every, results in curve.items():
            gain = f"{1 / mean_of(results, 'time'):.1f}" if "time" in results[0] else ""
            print(
                f"| {method} | 1/{every} | 1/{1 / mean_of(results, 'kept'):.1f} "
                f"| {results[0].get('pool', '')} | {gain} "
                f"| {100 * mean_of(results, 'validation'):.1f} "
                f"| {100 * mean_of(results, 'test'):.1f} ± {100 * interval_of(results):.1f} |"
            )


def panel(title: str, curves: Curves, key: str) -> str:
    """Test accuracy over the share of kept frames, or of the LSTM's time, on a log scale."""
    tests = [mean_of(results, "test") for curve in curves.values() for results in curve.values()]
    low, high = math.floor(10 * min(tests)) / 10, math.ceil(10 * max(tests) + 0.2) / 10

    def place(share: float, accuracy: float) -> str:
        return (
            f"{390 + 60 * math.log2(share):.1f} {250 - 220 * (accuracy - low) / (high - low):.1f}"
        )

    def label(text: object, where: str, dx: int, dy: int) -> str:
        return f'<text transform="translate({where})" x="{dx}" y="{dy}">{text}</text>'

    axis = "frames kept" if key == "kept" else "time of a run, against the LSTM"
    parts = [f'<text x="50" y="18" font-weight="bold">{title}: {axis}</text>']
    for every in [1, *EVERIES]:
        parts.append(f'<path stroke="#ddd" d="M{place(1 / every, low)}v-220"/>')
        parts.append(label(f"1/{every}", place(1 / every, low), -10, 16))
    for tenth in range(round(10 * low), round(10 * high) + 1):
        parts.append(f'<path stroke="#ddd" d="M{place(1, tenth / 10)}h-340"/>')
        parts.append(label(f"{10 * tenth}%", place(1, tenth / 10), -378, 4))
    for method, curve in curves.items():
        line, bars = [], ""
        for results in (results for results in curve.values() if key in results[0]):
            cost = mean_of(results, key)
            mean, interval = mean_of(results, "test"), interval_of(results)
            line.append(place(cost, mean))
            ends = [place(cost, max(mean + side * interval, low)) for side in (-1, 1)]
            bars += f"M{line[-1]}m-3 0h6M{ends[0]}L{ends[1]}"
        if line:
            path = f"M{'L'.join(line)}{bars}"
            parts.append(f'<path fill="none" stroke="{COLOURS[method]}" d="{path}"/>')
    return "\n".join(parts)


def picture(tasks: dict[str, Curves]) -> str:
    parts = ['<rect width="840" height="590" fill="white"/>']
    for row, (task, curves) in enumerate(tasks.items()):
        for column, key in enumerate(["kept", "time"]):
            inner = panel(TITLES[task], curves, key)
            parts.append(f'<g transform="translate({420 * column} {280 * row})">{inner}</g>')
    for i, (method, colour) in enumerate(COLOURS.items()):
        parts.append(f'<text x="{120 + 105 * i}" y="578" fill="{colour}">{method}</text>')
    style = 'viewBox="0 0 840 590" font-family="sans-serif" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {style}>\n' + "\n".join(parts) + "\n</svg>\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--program", default=HERE / "../../build/release/bench/train_gates")
    parser.add_argument("--methods", nargs="+", choices=list(COLOURS), default=list(COLOURS))
    given = parser.parse_args()
    data = Path(os.environ.get("SENNIT_DATA", "data"))
    tasks: dict[str, Curves] = {}
    for task, read in {"salads": gate_tasks.salads, "digits": gate_tasks.digits}.items():
        parts, folder = gate_tasks.standardised(read(data)), given.folder / task
        if not folder.exists():
            gate_tasks.write(parts, folder)
        tasks[task] = {}
        for method in given.methods:
            if method == "skip-rnn":
                tasks[task][method] = train_skip_rnn(folder, parts)
                continue
            tasks[task][method] = {
                every: train_seeds(given.program, folder, method, every)
                for every in ([1] if method == "lstm" else EVERIES)
            }
        print_table(task, tasks[task])
    if "lstm" in given.methods:
        (given.folder / "gates.svg").write_text(picture(tasks))


if __name__ == "__main__":
    main()
