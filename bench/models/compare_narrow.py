"""Times models in integers or in bf16 beside the peers, and beside our own fp32.

A FOLDER named NAME-STYLE is quantise.py's, and NAME is the model in floats. With --bf16, a FOLDER
is the model in floats, and the peer is OpenVINO in bf16. An error is the relative distance of the
outputs from ours in fp32. README.md has the method.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import ROOT, measure, print_row, run_model_command

PEERS_SCRIPT = Path(__file__).with_name("peers.py")
# NumPy stays out of this process, since a child's peak memory starts from its parent's.
DISTANCE = (
    "import sys, numpy as n; a, b = (n.load(p + '/output_0.npy') for p in sys.argv[1:]);"
    "print(n.linalg.norm(a - b) / n.linalg.norm(b))"
)


def distance(outputs: Path, exact: Path) -> float:
    return float(subprocess.check_output([sys.executable, "-c", DISTANCE, outputs, exact]))


def contest(folder: Path, threads: int, settings: argparse.Namespace) -> dict[str, float]:
    """Our time and memory, the median of each speed-up over the rounds, and each one's error."""
    floats = folder if settings.bf16 else folder.with_name(folder.name.rpartition("-")[0])
    peers = ["openvino_bf16"] if settings.bf16 else ["ort", "openvino"]
    ours = run_model_command(settings.run_model, folder, threads)
    ours += ["--precision", "bf16" if settings.bf16 else "fp32"]
    repeat = max(3, min(5000, int(400 / measure([*ours, "--repeat", 3])["median_ms"])))
    with tempfile.TemporaryDirectory() as name:
        narrow, exact = Path(name) / "narrow", Path(name) / "exact"
        plain = run_model_command(settings.run_model, floats, threads)
        commands = {
            "fp32": [*plain, "--repeat", repeat, "--out", exact],
            "ours": [*ours, "--repeat", repeat, "--out", narrow],
            **{p: [sys.executable, PEERS_SCRIPT, p, folder, threads, repeat, exact] for p in peers},
        }
        rounds = [
            {contender: measure(command) for contender, command in commands.items()}
            for _ in range(settings.rounds)
        ]
        result = {"error ours": distance(narrow, exact)}
    mine = rounds[0]["ours"]
    needed = (folder / "model.onnx").stat().st_size + mine["arena_bytes"]
    result["memory"] = mine["peak_mb"] * 2**20 / needed
    result["ms"] = statistics.median(turn["ours"]["median_ms"] for turn in rounds)
    for other in [*peers, "fp32"]:
        ratios = (turn[other]["median_ms"] / turn["ours"]["median_ms"] for turn in rounds)
        result[f"vs {other}"] = statistics.median(ratios)
    if len(peers) > 1:
        result["vs the faster"] = min(result[f"vs {peer}"] for peer in peers)
    return result | {f"error {peer}": rounds[0][peer]["distance"] for peer in peers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--run-model", type=Path, default=ROOT / "build/release/examples/run_model")
    settings = parser.parse_args()
    table: list[list[dict[str, float]]] = []
    for folder in settings.folders:
        results = [contest(folder, threads, settings) for threads in settings.threads]
        gains = [title for title in results[0] if title.startswith("vs ")]
        errors = [title for title in results[0] if title.startswith("error ")]
        if not table:
            print_row(["Model", "ms", *gains, *errors, "Peak / (file + arena)"])
            print("|---|" + "--:|" * (len(gains) + len(errors) + 2))
        table.append(results)
        pairs = [", ".join(f"{one[title]:.2f}" for one in results) for title in ["ms", *gains]]
        distances = [f"{results[0][title]:.2g}" for title in errors]
        print_row([folder.name, *pairs, *distances, f"{results[0]['memory']:.2f}"])
    by_threads = list(zip(*table, strict=True))
    means = [
        ", ".join(f"{statistics.geometric_mean(r[title] for r in runs):.2f}" for runs in by_threads)
        for title in gains
    ]
    print_row(["Geometric mean", "", *means, *[""] * (len(errors) + 1)])


if __name__ == "__main__":
    main()
