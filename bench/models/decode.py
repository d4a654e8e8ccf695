"""Times greedy decoding with a cache beside ONNX Runtime. README.md has the method.

MODEL is distilgpt2.onnx from export_open.py, or another file that `generate` takes. The contenders
take turns, each in a process of its own, and must give the same tokens.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from compare import ROOT, measure

PROMPT = [464, 3139, 286, 4881, 318]


def decode_in_peer(model: Path, count: int, threads: int) -> None:
    """The caches stay in ONNX Runtime's own tensors, so Python copies none."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    tensor = onnxruntime.OrtValue.ortvalue_from_numpy
    names = [port.name for port in session.get_outputs()]
    for tokens in (2, count):  # The first pass warms it up.
        feed = {
            port.name: tensor(np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32))
            for port in session.get_inputs()
            if len(port.shape) == 4
        }
        ids, past = list(PROMPT), 0
        start = time.perf_counter()
        for _ in range(tokens):
            feed["input_ids"] = tensor(np.array([ids[past:]]))
            feed["attention_mask"] = tensor(np.ones((1, len(ids)), np.int64))
            feed["position_ids"] = tensor(np.arange(past, len(ids))[None])
            logits, *caches = session.run_with_ort_values(names, feed)
            for name, cache in zip(names[1:], caches, strict=True):
                feed[name.replace("present", "past_key_values")] = cache
            past = len(ids)
            ids.append(int(logits.numpy()[0, -1].argmax()))
    print(json.dumps({"ids": [ids], "tokens_per_second": count / (time.perf_counter() - start)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("--count", type=int, default=256)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--generate", type=Path, default=ROOT / "build/release/examples/generate")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.peer:
        return decode_in_peer(settings.model, settings.count, settings.threads[0])
    print("| Threads | Tokens a second | ONNX Runtime's | Speed-up |\n|--:|--:|--:|--:|")
    with tempfile.NamedTemporaryFile("w") as prompt:
        print(*PROMPT, file=prompt, flush=True)
        for threads in settings.threads:
            options = ["--count", settings.count, "--threads", threads]
            commands: list[list[object]] = [
                [settings.generate, settings.model, prompt.name, "--json", *options],
                [sys.executable, __file__, settings.model, "--peer", *options],
            ]
            rounds = [[measure(command) for command in commands] for _ in range(settings.rounds)]
            if any(ours["ids"] != theirs["ids"] for ours, theirs in rounds):
                sys.exit("The tokens differ from ONNX Runtime's.")
            mine, peer = (
                statistics.median(turn[side]["tokens_per_second"] for turn in rounds)
                for side in (0, 1)
            )
            print(f"| {threads} | {mine:.1f} | {peer:.1f} | {mine / peer:.2f} |", flush=True)
    return None


if __name__ == "__main__":
    main()
