"""stream_model's samples, messages and exit codes.

Usage: stream_model.py STREAM_MODEL PART
The part "stand_in" runs two small models with DTLN's shapes, against their formulas. The part
"trained" runs DTLN's own first stage, against ONNX Runtime's results.
"""

import cmath
import json
import math
import os
import random
import struct
import sys
import tempfile
from pathlib import Path

from expect import expect
from tiny_onnx import INT64, constant, node, port, write_model

PROGRAM = Path(sys.argv[1]).resolve()
DATA = Path(os.environ.get("SENNIT_DATA") or Path(__file__).parents[2] / "data").resolve()
WINDOW, SHIFT, BINS = 512, 128, 257
SLOPES = [math.cos(k) for k in range(BINS)]
TAPER = [math.sin(math.pi * i / WINDOW) ** 2 / 2 for i in range(WINDOW)]
STATE = [1, 2, 128, 2]  # It has as many values as a window.


def noisy_tone(frames, seed):
    noise = random.Random(seed)
    return [0.3 * math.sin(0.1 * seed * i) + 0.2 * (noise.random() - 0.5) for i in range(frames)]


def write_wav(name, channels, rate=16000):
    samples = [sample for frame in zip(*channels, strict=True) for sample in frame]
    size = 4 * len(channels)
    body = struct.pack("<8sI2H2I2H", b"WAVEfmt ", 16, 3, len(channels), rate, rate * size, size, 32)
    body += struct.pack(f"<4sI{len(samples)}f", b"data", 4 * len(samples), *samples)
    Path(name).write_bytes(struct.pack("<4sI", b"RIFF", len(body)) + body)
    return name


def read_wav(name):
    rest, chunks = Path(name).read_bytes()[12:], {}
    while rest:
        kind, size = struct.unpack_from("<4sI", rest)
        chunks[kind], rest = rest[8 : 8 + size], rest[8 + size :]
    encoding, channels, rate = struct.unpack_from("<2HI", chunks[b"fmt "])
    assert (encoding, rate) == (3, 16000)
    samples = struct.unpack(f"<{len(chunks[b'data']) // 4}f", chunks[b"data"])
    return [samples[channel::channels] for channel in range(channels)]


def require_close(actual, wanted):
    error = math.dist(actual, wanted)
    assert error <= 1e-4 * math.hypot(*wanted) + 1e-6 * math.sqrt(len(wanted)), error


def write_first_stage():
    nodes = [
        node("ReduceMean", ["magnitudes"], "mean"),
        node("Sub", ["mean", "level"], "next_level"),
        node("Mul", ["magnitudes", "slopes"], "scaled"),
        node("Sub", ["scaled", "level"], "logits"),
        node("Sigmoid", ["logits"], "mask"),
    ]
    inputs = [port("magnitudes", [1, 1, BINS]), port("level", [1, 1, 1])]
    outputs = [port("mask"), port("next_level")]
    return write_model(Path("1.onnx"), nodes, inputs, outputs, [constant("slopes", [BINS], SLOPES)])


def write_second_stage():
    """The model has two states, which come before the signal, and an open axis."""
    nodes = [
        node("Mul", ["samples", "taper"], "tapered"),
        node("Reshape", ["older", "signal_shape"], "echo"),
        node("Add", ["tapered", "echo"], "clean"),
        node("Reshape", ["tapered", "state_shape"], "next_newer"),
        node("Neg", ["newer"], "next_older"),
    ]
    inputs = [port("newer", STATE), port("older", STATE), port("samples", ["batch", WINDOW, 1])]
    outputs = [port("next_newer"), port("clean"), port("next_older")]
    constants = [
        constant("taper", [WINDOW, 1], TAPER),
        constant("signal_shape", [3], [1, WINDOW, 1], INT64),
        constant("state_shape", [4], STATE, INT64),
    ]
    return write_model(Path("2.onnx"), nodes, inputs, outputs, constants)


def denoised(samples):
    """Returns what the two stand-ins give, by the definition of the Fourier transform."""
    roots = [cmath.exp(2j * math.pi * i / WINDOW) for i in range(WINDOW)]
    result = [0.0] * len(samples)
    level, newer, older = 0.0, [0.0] * WINDOW, [0.0] * WINDOW
    for start in range(SHIFT - WINDOW, len(samples), SHIFT):
        inside = [i for i in range(WINDOW) if 0 <= start + i < len(samples)]
        spectrum = [
            sum(samples[start + i] * roots[-i * k % WINDOW] for i in inside) for k in range(BINS)
        ]
        # Each bin but the first and the last also stands for its mirror image.
        masked = [
            (1 if k in (0, BINS - 1) else 2)
            * value
            / (1 + math.exp(level - SLOPES[k] * abs(value)))
            for k, value in enumerate(spectrum)
        ]
        level = sum(map(abs, spectrum)) / BINS - level
        tapered = [
            TAPER[i] * sum(masked[k] * roots[i * k % WINDOW] for k in range(BINS)).real / WINDOW
            for i in range(WINDOW)
        ]
        for i in inside:
            result[start + i] += tapered[i] + older[i]
        newer, older = tapered, [-value for value in newer]
    return result


def stand_in():
    first, second = write_first_stage(), write_second_stage()
    command = [PROGRAM, first, second]
    for channels, blocks in (
        ([noisy_tone(700, 1), noisy_tone(700, 2)], 18),
        ([noisy_tone(SHIFT, 3)], 4),
        ([[0.5]], 4),
    ):
        noisy = write_wav("noisy.wav", channels)
        report = json.loads(expect(0, "", *command, noisy, "--out", "clean.wav", "--json"))
        assert report["blocks"] == blocks and report["median_block_us"] > 0, report
        for actual, channel in zip(read_wav("clean.wav"), channels, strict=True):
            require_close(actual, denoised(channel))
    expect(0, "block_duration_us: 8000", *command, noisy)
    expect(0, "--out", PROGRAM, "--help")
    expect(2, "INPUT", *command)

    forgetful = write_model(
        Path("forgetful.onnx"),
        [node("Relu", ["x"], "y")],
        [port("x", [1, BINS]), port("h", STATE)],
        [port("y")],
    )
    Path("cut.wav").write_bytes(Path(noisy).read_bytes()[:-1])
    Path("link.wav").symlink_to(noisy)
    kept = {path: Path(path).read_bytes() for path in ("clean.wav", noisy, second)}
    for message, *arguments in (
        ("2.onnx: no input is a vector of 257", second, first, noisy),
        ("1.onnx: no input is a vector of 512", first, first, noisy),
        ('shaped like the state "h"', forgetful, second, noisy),
        ("none.onnx", first, "none.onnx", noisy),
        ("must be a WAV file", first, second, first),
        ("cut off", first, second, "cut.wav"),
        ("44100 Hz", first, second, write_wav("music.wav", [[0.5]], 44100)),
        ("no samples", first, second, write_wav("empty.wav", [[]])),
        ("a sample is infinite or NaN", first, second, write_wav("nan.wav", [[0, math.nan]])),
        ("the models gave", first, second, write_wav("loud.wav", [[3e38] * 4])),
    ):
        expect(1, message, PROGRAM, *arguments, "--out", "clean.wav")
    for output in (noisy, "link.wav", second):
        expect(1, "would replace", *command, noisy, "--out", output)
    expect(1, "cannot write", *command, noisy, "--out", "none/clean.wav")
    assert all(Path(path).read_bytes() == contents for path, contents in kept.items())


def trained():
    first = DATA / "onnx/dtln_1/model.onnx"
    if not first.exists():
        print(f"There is no {first}.")
        sys.exit(1 if os.environ.get("SENNIT_REQUIRE_DATA") else 77)
    noisy = write_wav("noisy.wav", [noisy_tone(8000, 1)])
    expect(0, "", PROGRAM, first, write_second_stage(), noisy, "--out", "clean.wav")
    # Every 500th sample, from ONNX Runtime 1.26.0 and NumPy's FFT.
    wanted = """-4.845723e-02 7.452620e-02 5.592921e-02 3.142616e-02 2.087412e-02 -9.287381e-03
        -1.399838e-02 -3.536752e-02 -6.718230e-02 -6.583701e-02 -8.500318e-02 -7.384950e-02
        -7.397601e-02 -5.873914e-02 -4.113892e-02 -3.178462e-02"""
    require_close(read_wav("clean.wav")[0][::500], [float(word) for word in wanted.split()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        {"stand_in": stand_in, "trained": trained}[sys.argv[2]]()
