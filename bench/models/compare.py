"""Times whole models beside ONNX Runtime. docs/performance.md has the method.

Each FOLDER holds model.onnx and input_0.npy, input_1.npy, ... The contenders take turns, each in a
process of its own, so that one's idle threads cannot slow the other.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
Figures = dict[str, float]
KEYS = ("median_ms", "flops", "first_result_ms", "peak_mb", "arena_bytes", "live_bytes", "error")
PAIRS = [("ours", "peer"), ("ours", "mec"), ("bf16", "peer"), ("bf16", "ours")]


def inputs_of(folder: Path) -> list[Path]:
    return sorted(folder.glob("input_*.npy"), key=lambda path: int(path.stem[6:]))


def run_peer(folder: Path, threads: int, repeat: int, ours: Path) -> None:
    """As run_model does, but for the time to import it. It then compares our outputs with its own.

    Only this process imports NumPy, since a child's peak memory starts from its parent's.
    """
    import numpy as np
    import onnxruntime

    start = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [port.name for port in session.get_inputs()]
    feed = dict(zip(names, map(np.load, inputs_of(folder)), strict=True))
    outputs = session.run(None, feed)
    first = time.perf_counter() - start
    # Bound tensors keep Python's conversions out of its time.
    binding = session.io_binding()
    for name, tensor in feed.items():
        binding.bind_cpu_input(name, tensor)
    for port, tensor in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(port.name, onnxruntime.OrtValue.ortvalue_from_numpy(tensor))
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)
    errors = [0.0]
    for index, expected in enumerate(outputs):
        given = np.load(ours / f"output_{index}.npy").astype(float)
        allowed = 1e-4 * np.linalg.norm(expected) + 1e-6 * expected.size**0.5
        same_shape = given.shape == expected.shape
        errors.append(np.linalg.norm(given - expected) / allowed if same_shape else np.inf)
    figures = {"median_ms": 1e3 * statistics.median(times), "first_result_ms": 1e3 * first}
    print(json.dumps({**figures, "error": float(np.max(errors))}))


def measure(command: list[object]) -> Figures:
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        figures = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed.")
    return {**json.loads(figures), "peak_mb": usage.ru_maxrss / 1024}


def contest(folder: Path, threads: int, settings: argparse.Namespace) -> dict[str, Figures]:
    """The median of each contender's figures over the rounds."""
    with tempfile.TemporaryDirectory() as ours:
        sennit: list[object] = [settings.run_model, folder / "model.onnx", "--json"]
        sennit += [part for file in inputs_of(folder) for part in ("--input", file)]
        commands = {
            "ours": [*sennit, "--out", ours],
            "peer": [sys.executable, __file__, folder, "--peer", ours],
            **({"mec": [*sennit, "--algorithm", "mec"]} if settings.mec else {}),
            **({"bf16": [*sennit, "--precision", "bf16"]} if settings.bf16 else {}),
        }
        once = measure([*sennit, "--threads", threads, "--repeat", 1])["median_ms"]
        repeat = max(3, min(5000, int(400 / once)))
        rounds = [
            {
                name: measure([*command, "--threads", threads, "--repeat", repeat])
                for name, command in commands.items()
            }
            for _ in range(settings.rounds)
        ]
    return {
        name: {key: statistics.median(turn[name].get(key, 1) for turn in rounds) for key in KEYS}
        for name in commands
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument(
        "--threads", type=lambda text: [int(n) for n in text.split(",")], default=[1, 2]
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mec", action="store_true", help="also against our own MEC alone")
    parser.add_argument("--bf16", action="store_true", help="also our bf16 against both in fp32")
    parser.add_argument("--run-model", type=Path, default=ROOT / "build/release/examples/run_model")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--repeat", type=int, help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.peer:
        return run_peer(settings.folders[0], settings.threads[0], settings.repeat, settings.peer)

    columns = [
        "ms",
        "GFLOP/s",
        "vs ONNX Runtime",
        *(["vs MEC"] if settings.mec else []),
        *(["bf16 vs ONNX Runtime", "bf16 vs fp32"] if settings.bf16 else []),
        "Load, ms",
        "Peak MB",
        "Arena / live",
        "Error",
    ]
    print("| Model | " + " | ".join(columns) + " |\n|---|" + "--:|" * len(columns))
    gains = []
    wrong = []
    for folder in settings.folders:
        results = [contest(folder, threads, settings) for threads in settings.threads]
        times = [result["ours"]["median_ms"] for result in results]
        against = [
            [result[theirs]["median_ms"] / result[mine]["median_ms"] for result in results]
            for mine, theirs in PAIRS
            if mine in results[0] and theirs in results[0]
        ]
        gains.append(against)
        ours, peer = results[0]["ours"], results[0]["peer"]
        cells = [", ".join(f"{ms:.3g}" for ms in times)]
        cells.append(f"{ours['flops'] / ours['median_ms'] / 1e6:.0f}")
        cells += [", ".join(f"{gain:.2f}" for gain in row) for row in against]
        cells += [f"{ours[key]:.0f} / {peer[key]:.0f}" for key in ("first_result_ms", "peak_mb")]
        cells.append(f"{ours['arena_bytes'] / max(ours['live_bytes'], 1):.2f}")
        cells.append(f"{peer['error']:.2f}")
        if not all(result["peer"]["error"] <= 1 for result in results):
            wrong.append(folder.name)
        print(f"| {folder.name} | " + " | ".join(cells) + " |", flush=True)
    means = [
        ", ".join(f"{statistics.geometric_mean(row):.2f}" for row in zip(*column, strict=True))
        for column in zip(*gains, strict=True)
    ]
    print("| Geometric mean | | | " + " | ".join(means) + " |" * (len(columns) - len(means) - 1))
    if wrong:
        sys.exit(f"Outside the tolerance: {', '.join(wrong)}.")
    return None


if __name__ == "__main__":
    main()
