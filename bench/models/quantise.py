"""Quantises models with ONNX Runtime's own tools.

Usage: quantise.py STYLE FOLDER...
A FOLDER holds model.onnx and input_0.npy, input_1.npy, ..., which also calibrate it. The result
goes into FOLDER-STYLE.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


class Calibration:
    """Gives each item along the first axis of calibration.npy, or else the folder's inputs."""

    def __init__(self, folder: Path) -> None:
        names = [port.name for port in onnx.load(folder / "model.onnx").graph.input]
        if (folder / "calibration.npy").exists():
            feeds = [{names[0]: item[None]} for item in np.load(folder / "calibration.npy")]
        else:
            feeds = [{name: np.load(folder / f"input_{i}.npy") for i, name in enumerate(names)}]
        self.feeds = iter(feeds)

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


def static(form: QuantFormat, activations: QuantType, folder: Path, target: Path) -> None:
    # The preparation folds constants, so that a weight behind an Identity is quantised too.
    quantization.quant_pre_process(folder / "model.onnx", target, skip_symbolic_shape=True)
    quantization.quantize_static(
        target,
        target,
        Calibration(folder),
        quant_format=form,
        per_channel=True,
        activation_type=activations,
    )


def dynamic(folder: Path, target: Path) -> None:
    quantization.quantize_dynamic(folder / "model.onnx", target)


def four_bits(accuracy_level: int, folder: Path, target: Path) -> None:
    quantiser = MatMulNBitsQuantizer(
        onnx.load(folder / "model.onnx"),
        block_size=32,
        is_symmetric=True,
        accuracy_level=accuracy_level,
    )
    quantiser.process()
    onnx.save(quantiser.model.model, target)


STYLES: dict[str, Callable[[Path, Path], None]] = {
    "qdq": partial(static, QuantFormat.QDQ, QuantType.QInt8),
    "qdq_u8": partial(static, QuantFormat.QDQ, QuantType.QUInt8),
    "qoperator": partial(static, QuantFormat.QOperator, QuantType.QUInt8),
    "dynamic": dynamic,
    # Level 4 lets a runtime round the activations to 8 bits, and level 0 keeps them in float32.
    "int4": partial(four_bits, 4),
    "int4_fp32": partial(four_bits, 0),
}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in STYLES:
        sys.exit(f"{__doc__}STYLE is one of {', '.join(STYLES)}.")
    for source in map(Path, sys.argv[2:]):
        result = source.with_name(f"{source.name}-{sys.argv[1]}")
        result.mkdir(exist_ok=True)
        STYLES[sys.argv[1]](source, result / "model.onnx")
        for file in source.glob("input_*.npy"):
            shutil.copy(file, result)
