"""Runs each folder that train_tests left under SENNIT_EXPORTS in ONNX Runtime.

Usage: check_exports.py FOLDER...
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def check(folder):
    onnx.checker.check_model(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = {
        port.name: np.load(folder / f"input_{i}.npy") for i, port in enumerate(session.get_inputs())
    }
    for i, output in enumerate(session.run(None, inputs)):
        ours = np.load(folder / f"output_{i}.npy")
        assert ours.shape == output.shape, (ours.shape, output.shape)
        error = np.linalg.norm(ours - output)
        assert error <= 1e-4 * np.linalg.norm(output) + 1e-6 * output.size**0.5, error


onnxruntime.set_default_logger_severity(3)
failures = 0
for name in sys.argv[1:]:
    try:
        check(Path(name))
    except Exception as error:
        failures += 1
        print(f"{name}: {error!r}")
print(f"ONNX Runtime agrees on {len(sys.argv) - 1 - failures} of {len(sys.argv) - 1} exports.")
sys.exit(failures > 0 or len(sys.argv) < 2)
