"""ONNX Runtime for the executors' benchmark: one line of JSON in, and one out."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime


def main() -> None:
    folder, threads, mode = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if mode == "between" else threads
    options.log_severity_level = 3
    if mode != "within":
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
        options.inter_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"), options)
    binding = session.io_binding()
    arrays = [np.load(folder / f"input_{i}.npy") for i in range(len(session.get_inputs()))]
    for port, array in zip(session.get_inputs(), arrays, strict=True):
        binding.bind_cpu_input(port.name, array)
    for port in session.get_outputs():
        binding.bind_output(port.name)
    for line in sys.stdin:
        runs = json.loads(line)["runs"]
        session.run_with_iobinding(binding)
        start = time.perf_counter()
        for _ in range(runs):
            session.run_with_iobinding(binding)
        print(json.dumps({"seconds": (time.perf_counter() - start) / runs}), flush=True)


if __name__ == "__main__":
    main()
