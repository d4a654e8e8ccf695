"""Compiles a copy of each template against the installed headers, and tries it as a user would.

Usage: templates.py FINETUNE   The other template lies beside it.
"""

import math
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from tiny_onnx import INT64, constant, node, port, write_model

ROOT = Path(__file__).parents[2]
BUILD = Path(sys.argv[1]).resolve().parents[1]


def expect(status, text, *command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    said = done.stdout if status == 0 else done.stderr
    assert done.returncode == status and text in said, (command, done)
    return said


def check_alone(name):
    """The file may include nothing of ours but the installed headers."""
    source = Path(shutil.copy(ROOT / f"examples/{name}.cpp", "."))
    assert len(source.read_text().splitlines()) <= 150
    flags = ["-std=c++20", "-fopenmp", "-DSENNIT_PRECOMPILED", "-Iinstalled/include"]
    expect(0, "", "g++", *flags, "-fsyntax-only", source)


def write_image(path, colour):
    """A BMP of 8 x 4 pixels."""
    pixels = bytes(min(level + random.randrange(40), 255) for level in colour * 32)
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, 8, 4, 1, 24)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + pixels)


def check_finetune(program):
    def weights(name, *shape):
        return constant(name, shape, [random.gauss(0, 0.3) for _ in range(math.prod(shape))])

    nodes = [
        node("Conv", ["x", "onnx::Conv_1"], "sums"),
        node("Reshape", ["sums", "one_row"], "features"),
        node("MatMul", ["features", "onnx::MatMul_2"], "y"),
    ]
    constants = [
        weights("onnx::Conv_1", 8, 3, 4, 4),
        weights("onnx::MatMul_2", 8, 7),
        constant("one_row", [2], [1, 8], INT64),
    ]
    write_model(Path("old.onnx"), nodes, [port("x", [1, 3, 4, 4])], [port("y")], constants)
    for name, colour in {"blue": (200, 0, 0), "dark red": (0, 0, 120)}.items():
        for i in range(7):
            write_image(Path(f"photos/{name}/{i}.BMP"), colour)
    Path("photos/blue/.DS_Store").write_text("no image")
    Path("photos/blue/Thumbs.db").write_text("no image")
    run = [program, "old.onnx", "photos", "--size", 4, "--learning-rate", 0.1]
    expect(0, "accuracy: 1\n", *run, "--out", "tuned")
    assert Path("tuned/classes.txt").read_text() == "blue\ndark red\n"
    assert b"onnx::MatMul_2" not in Path("tuned/model.onnx").read_bytes()
    expect(1, "tuned is not empty", *run, "--out", "tuned")
    expect(0, "accuracy: 1\n", *run, "--out", "head", "--kept-rate", 0, "--epochs", 5)
    expect(0, "accuracy: 1\n", *run, "--out", "head", "--resume", "--epochs", 8)
    expect(1, '"features"', *run, "--cut", "feat")
    Path("photos/blue/broken.png").write_text("no image")
    expect(1, "broken.png", *run)


def check_forecast(program):
    def forecast(text, *arguments):
        Path("series.csv").write_bytes(text.encode())
        shutil.rmtree("forecast_out", ignore_errors=True)
        sizes = ["--window", 12, "--horizon", 6, "--epochs", 20]
        lines = expect(0, "step,", program, "series.csv", *sizes, *arguments).splitlines()
        return [float(line.split(",")[1]) for line in lines[1:]]

    def level(day):
        return 5000 + 10 * math.sin(day * math.pi / 6)

    rows = [(f"{2000 + day}-01-01", f"{level(day):.2f}" * (day % 31 != 7)) for day in range(300)]
    clean = forecast("day,level\n" + "".join(f"{day},{value}\n" for day, value in rows))
    # A gap that was read as zero would be 500 times the wave's height.
    assert max(abs(value - level(300 + i)) for i, value in enumerate(clean)) < 1.5, clean
    assert len(ElementTree.parse("forecast_out/forecast.svg").findall("{*}path")) == 2
    saved = "".join(f'"{day}";{value.replace(".", ",")};x\r\n;;\r\n' for day, value in rows[::-1])
    assert forecast("\ufeffLevels;;\r\nDay;Level;Note\r\n" + saved, "--column", "level") == clean
    expect(1, "not empty", program, "series.csv")
    expect(1, '"x" under "Note" is no number', program, "series.csv", "--out", "new")
    expect(1, "too few", program, "series.csv", "--out", "new", "--column", "Level", "--window", 400)


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    random.seed(0)
    expect(0, "", "cmake", "--install", BUILD, "--prefix", "installed")
    for name, check in {"finetune": check_finetune, "forecast": check_forecast}.items():
        check_alone(name)
        check(BUILD / "examples" / name)
