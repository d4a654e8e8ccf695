"""A training step of each example's model, beside PyTorch's; and bf16 beside fp32.

Run it with the Python of scripts/install-peers --python. README.md has the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
# PyTorch's time is that of its fastest way.
VARIANTS = {
    "cnn": ["plain", "channels_last"],
    "speech": ["plain", "padded"],
    "translation": ["plain", "padded"],
    "video": ["plain"],
    "video_lstm": ["plain"],
}


def measure(*command: object) -> tuple[float, float]:
    """A step's milliseconds, and the process's peak megabytes."""
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE)
    output = process.stdout.read() if process.stdout else b""
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return json.loads(output or '{"ms": 0}')["ms"], usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=HERE / "../../build/release/bench/train_step")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    given = parser.parse_args()
    ours = [given.program, "--threads", given.threads, "--seconds", given.seconds]
    idle = measure(sys.executable, "-c", "import torch.optim; torch.optim.Adam([torch.ones(1)])")[1]

    print("| Model | ms | PyTorch, ms | vs PyTorch | Peak MB | PyTorch's, less its import |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = {}
    for model, variants in VARIANTS.items():
        with tempfile.TemporaryDirectory() as folder:
            measure(given.program, model, "--out", folder, "--seconds", 0)
            peer = [sys.executable, HERE / "peer.py", model, folder, given.threads, given.seconds]
            rounds = [
                (*measure(*ours, model), *min(measure(*peer, variant) for variant in variants))
                for _ in range(given.rounds)
            ]
        ms, peak, their_ms, their_peak = map(statistics.median, zip(*rounds, strict=True))
        ratios[model] = statistics.median(row[2] / row[0] for row in rounds)
        figures = f"{ms:.1f} | {their_ms:.1f} | {ratios[model]:.2f} | {peak:.0f}"
        print(f"| {model} | {figures} | {their_peak - idle:.0f} |", flush=True)
    for left_out in "video_lstm", "video":
        mean = statistics.geometric_mean(ratios[model] for model in ratios if model != left_out)
        print(f"| Geometric mean without {left_out} | | | {mean:.2f} | | |")

    print("\n| Model, 512 units | fp32, ms | bf16, ms | bf16 vs fp32 |\n|---|--:|--:|--:|")
    for model in "speech", "translation":
        wide = [*ours, model, "--hidden", 512]
        pairs = [(measure(*wide)[0], measure(*wide, "--bf16")[0]) for _ in range(given.rounds)]
        full, half = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(a / b for a, b in pairs)
        print(f"| {model} | {full:.1f} | {half:.1f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
