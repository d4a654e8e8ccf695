"""Times one model in one of the peers, and prints JSON as `run_model` does.

Usage: peers.py PEER FOLDER THREADS REPEAT OURS
It also compares our outputs in the folder OURS with FOLDER's output_N.npy, or else with the peer's.
compare.py starts it, and imports no NumPy itself: a child's peak memory starts from its parent's.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

# The time at which loading began, the first outputs, and a function that runs the model again.
Prepared = tuple[float, list[Any], Callable[[], object]]


def onnx_runtime(model: Path, inputs: list[Any], threads: int) -> Prepared:
    import onnxruntime

    start = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    feed = dict(zip((port.name for port in session.get_inputs()), inputs, strict=True))
    outputs = session.run(None, feed)
    # Bound tensors keep Python's conversions out of its time.
    binding = session.io_binding()
    for name, tensor in feed.items():
        binding.bind_cpu_input(name, tensor)
    for port, tensor in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(port.name, onnxruntime.OrtValue.ortvalue_from_numpy(tensor))
    return start, outputs, lambda: session.run_with_iobinding(binding)


def open_vino(precision: str, model: Path, inputs: list[Any], threads: int) -> Prepared:
    """One stream and fixed shapes. Without the hint it would drop to bf16 where the CPU has it."""
    import openvino

    start = time.perf_counter()
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({index: list(tensor.shape) for index, tensor in enumerate(inputs)})
    options = {
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # or two virtual cores may count as one
    }
    request = core.compile_model(network, "CPU", options).create_infer_request()
    outputs = list(request.infer(inputs).to_tuple())
    return start, outputs, lambda: request.infer(share_outputs=True)


PEERS: dict[str, Callable[[Path, list[Any], int], Prepared]] = {
    "ort": onnx_runtime,
    "openvino": partial(open_vino, "f32"),
    "openvino_bf16": partial(open_vino, "bf16"),
}


def error_of(given: Any, expected: Any) -> float:
    """The distance as a share of a model's tolerance."""
    if given.shape != expected.shape:
        return float("inf")
    allowed = 1e-4 * np.linalg.norm(expected) + 1e-6 * expected.size**0.5
    return float(np.linalg.norm(given.astype(float) - expected) / allowed)


def main(peer: str, folder: Path, threads: int, repeat: int, ours: Path) -> None:
    files = sorted(folder.glob("input_*.npy"), key=lambda path: int(path.stem[6:]))
    start, outputs, run = PEERS[peer](
        folder / "model.onnx", [np.load(file) for file in files], threads
    )
    first = time.perf_counter() - start
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    errors = [0.0]
    for index, theirs in enumerate(outputs):
        name = f"output_{index}.npy"
        expected = np.load(folder / name) if (folder / name).exists() else theirs
        errors.append(error_of(np.load(ours / name), expected))
    figures = {"median_ms": 1e3 * statistics.median(times), "first_result_ms": 1e3 * first}
    given = np.load(ours / "output_0.npy").astype(float)
    figures["distance"] = float(np.linalg.norm(outputs[0] - given) / np.linalg.norm(given))
    print(json.dumps({**figures, "error": float(np.max(errors))}))


if __name__ == "__main__":
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), Path(sys.argv[5]))
