"""Exports Keras networks in both ways that docs/exporting.md gives, and compares Sennit's outputs
with Keras's own, at two sizes of the open axes.

Usage: keras_models.py RUN_MODEL
"""

import contextlib
import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import layers

PAGE = (Path(__file__).resolve().parents[2] / "docs/exporting.md").read_text()
(EXPORT,) = re.findall(r"```python\n(model\.export\(.*?)```", PAGE, re.DOTALL)
(CONVERT,) = re.findall(r"`python (-m tf2onnx[^`]*)`", PAGE)


def convolutional(x):
    x = layers.Conv2D(8, 3, strides=2, padding="same")(x)
    x = layers.BatchNormalization(moving_mean_initializer="random_normal")(x)
    x = x + layers.DepthwiseConv2D(3, padding="same", activation="silu")(x)
    return layers.Dense(5)(layers.GlobalAveragePooling2D()(layers.MaxPooling2D()(x)))


def recurrent(x):
    return layers.GRU(6)(layers.Bidirectional(layers.LSTM(8, return_sequences=True))(x))


def attention(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    return keras.activations.gelu(layers.Dense(16)(x), approximate=True)


NETWORKS = {convolutional: (None, None, 3), recurrent: (None, 4), attention: (None, 8)}


def export_directly(model):
    exec(EXPORT, {"model": model})


def convert_saved_model(model):
    model.export("FOLDER")
    subprocess.run([sys.executable, *CONVERT.split()], check=True, capture_output=True)


def worst_error(run_model, model, inputs):
    errors = []
    for x in inputs:
        np.save("x.npy", x)
        command = [run_model, "model.onnx", "--input", "x.npy", "--out", "."]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        found, expected = np.load("output_0.npy"), np.asarray(model(x), np.float64)
        assert found.shape == expected.shape, (found.shape, expected.shape)
        errors.append(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    return np.max(errors)


def main(run_model):
    keras.utils.set_random_seed(0)
    random, errors = np.random.default_rng(0), []
    for network, shape in NETWORKS.items():
        port = keras.Input(shape)
        model = keras.Model(port, network(port))
        inputs = [
            random.standard_normal((batch, *(extent or size for extent in shape)), np.float32)
            for batch, size in ((1, 12), (3, 17))
        ]
        model(inputs[0])
        for export in (export_directly, convert_saved_model):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                with contextlib.redirect_stdout(io.StringIO()):
                    export(model)
                errors.append(worst_error(run_model, model, inputs))
            print(f"{network.__name__}, {export.__name__}: {errors[-1]:.0e}", flush=True)
    return 0 if all(error <= 1e-4 for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
