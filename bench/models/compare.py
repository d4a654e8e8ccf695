"""Times whole models beside ONNX Runtime and OpenVINO. README.md has the method.

Each FOLDER holds model.onnx and input_0.npy, input_1.npy, ..., and perhaps the right output_0.npy,
output_1.npy, ... The contenders take turns, each in a process of its own, so that one's idle
threads cannot slow another.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
Figures = dict[str, float]
KEYS = ("median_ms", "flops", "first_result_ms", "peak_mb", "arena_bytes", "live_bytes", "error")
# The title of each column of speed-ups, with the two contenders that it compares.
PAIRS = {
    "vs ONNX Runtime": ("ours", "ort"),
    "vs OpenVINO": ("ours", "openvino"),
    "vs MEC": ("ours", "mec"),
}
PRODUCTS = {"conv", "conv chain", "product", "gated product", "attention", "recurrent"}


def measure(command: list[object]) -> dict[str, Any]:
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        figures = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(map(str, command[:3]))} failed.")
    return {**json.loads(figures), "peak_mb": usage.ru_maxrss / 1024}


def run_model_command(program: Path, folder: Path, threads: int) -> list[object]:
    command: list[object] = [program, folder / "model.onnx", "--json", "--threads", threads]
    for file in sorted(folder.glob("input_*.npy"), key=lambda path: int(path.stem[6:])):
        command += ["--input", file]
    return command


def contest(folder: Path, threads: int, settings: argparse.Namespace) -> dict[str, Figures]:
    """The median of each contender's figures over the rounds, and of each speed-up's."""
    sennit = run_model_command(settings.run_model, folder, threads)
    repeat = max(3, min(5000, int(400 / measure([*sennit, "--repeat", 1])["median_ms"])))
    sennit += ["--repeat", repeat]
    peer = [sys.executable, Path(__file__).with_name("peers.py")]
    with tempfile.TemporaryDirectory() as ours:
        commands = {
            "ours": [*sennit, "--out", ours],
            **{name: [*peer, name, folder, threads, repeat, ours] for name in settings.peers},
            **({"mec": [*sennit, "--algorithm", "mec"]} if settings.mec else {}),
        }
        rounds = [
            {name: measure(command) for name, command in commands.items()}
            for _ in range(settings.rounds)
        ]
    result = {
        name: {key: statistics.median(turn[name].get(key, 1) for turn in rounds) for key in KEYS}
        for name in commands
    }
    result["gains"] = {
        title: statistics.median(
            turn[theirs]["median_ms"] / turn[mine]["median_ms"] for turn in rounds
        )
        for title, (mine, theirs) in PAIRS.items()
        if mine in commands and theirs in commands
    }
    if len(settings.peers) > 1:
        gains = result["gains"]
        gains["vs the faster"] = min(gains["vs ONNX Runtime"], gains["vs OpenVINO"])
    steps = measure([*sennit, "--profile"])["steps"]
    others = sum(step["ms"] for step in steps if step["kernel"] not in PRODUCTS)
    result["ours"]["other_steps"] = others / sum(step["ms"] for step in steps)
    return result


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument(
        "--threads", type=lambda text: [int(n) for n in text.split(",")], default=[1, 2]
    )
    parser.add_argument("--peers", type=lambda text: text.split(","), default="ort,openvino")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mec", action="store_true", help="also against our own MEC alone")
    parser.add_argument("--run-model", type=Path, default=ROOT / "build/release/examples/run_model")
    parser.add_argument("--peak", type=Path, default=ROOT / "build/release/bench/peak")
    return parser.parse_args()


def print_row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    settings = parse_arguments()
    rows: list[dict[str, str]] = []
    gains: dict[str, list[list[float]]] = {}
    wrong = []
    for folder in settings.folders:
        results = [contest(folder, threads, settings) for threads in settings.threads]
        ours, peer = results[0]["ours"], results[0][settings.peers[0]]
        peak = measure([settings.peak, settings.threads[0]])["gflops"]
        row = {
            "Model": folder.name,
            "ms": ", ".join(f"{result['ours']['median_ms']:.3g}" for result in results),
            "Of peak": f"{ours['flops'] / ours['median_ms'] / 1e6 / peak:.0%}",
        }
        for title in results[0]["gains"]:
            ratios = [result["gains"][title] for result in results]
            gains.setdefault(title, []).append(ratios)
            row[title] = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        row["Other steps"] = ", ".join(f"{one['ours']['other_steps']:.1%}" for one in results)
        for title, key in (("Load, ms", "first_result_ms"), ("Peak MB", "peak_mb")):
            row[title] = f"{ours[key]:.0f} / {peer[key]:.0f}"
        row["Arena / live"] = f"{ours['arena_bytes'] / max(ours['live_bytes'], 1):.2f}"
        row["Error"] = f"{peer['error']:.2f}"
        if not all(result[settings.peers[0]]["error"] <= 1 for result in results):
            wrong.append(folder.name)
        if not rows:
            print_row(list(row))
            print("|---|" + "--:|" * (len(row) - 1))
        rows.append(row)
        print_row(list(row.values()))
    means = {"Model": "Geometric mean"}
    for title, by_model in gains.items():
        columns = zip(*by_model, strict=True)
        means[title] = ", ".join(f"{statistics.geometric_mean(one):.2f}" for one in columns)
    print_row([means.get(title, "") for title in rows[0]])
    if wrong:
        sys.exit(f"Outside the tolerance: {', '.join(wrong)}.")


if __name__ == "__main__":
    main()
