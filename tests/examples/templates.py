"""Builds a copy of a template against the installed headers, and tries it as a user would.

Usage: templates.py TEMPLATE BUILD COMPILER [FLAG...]
"""

import gzip
import itertools
import math
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import wave
from array import array
from pathlib import Path
from xml.etree import ElementTree

from tiny_onnx import INT64, constant, node, port, write_model

TEMPLATE, BUILD = (Path(path).resolve() for path in sys.argv[1:3])
os.environ["SENNIT_DATA"] = "elsewhere"  # It does not exist, and the messages must name it.


def expect(status, text, *command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    said = done.stdout if status == 0 else done.stderr
    assert done.returncode == status and text in said, (command, done)
    return said


def build_alone():
    """The copy sees nothing of ours but the installed headers and sennit::precompiled."""
    source = Path(shutil.copy(TEMPLATE, "."))
    assert len(source.read_text().splitlines()) <= 150
    expect(0, "", "cmake", "--install", BUILD, "--prefix", "installed")
    flags = ["-O0", "-std=c++20", "-DSENNIT_PRECOMPILED", "-Iinstalled/include", "-o", "copy"]
    expect(0, "", *sys.argv[3:], *flags, source, BUILD / "libsennit_precompiled.a", "-lz")
    return Path("copy").resolve()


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
    resume = [*run, "--out", "head", "--resume", "--epochs", 12]
    good = Path("head/model.onnx").read_bytes()
    expect(1, "in the pixels", *resume, "--caffe")
    Path("photos/blue").rename("photos/navy")
    expect(1, "in the classes", *resume)
    Path("photos/navy").rename("photos/blue")
    assert Path("head/model.onnx").read_bytes() == good
    still = [*run[:-1], 0, "--kept-rate", 0, "--out", "still"]
    for more in ([], ["--resume"]):
        said = subprocess.run([*map(str, still), *more], capture_output=True, text=True).stderr
        assert said.count("validation loss") >= 3 and "stopped early" in said, said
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
    unpadded = [f"{day.replace('-0', '/')},{value}\n" for day, value in rows if value]
    random.shuffle(unpadded)
    assert forecast("day,level\n" + "".join(unpadded)) == clean
    unfilled = [f"{day},{value * (i < 291)}\n" for i, (day, value) in enumerate(rows)]
    late = forecast("day,level\n" + "".join(unfilled))
    assert max(abs(value - level(300 + i)) for i, value in enumerate(late)) < 3, late
    saved = "".join(f'"{day}";{value.replace(".", ",")};x\r\n;;\r\n' for day, value in rows[::-1])
    assert forecast("\ufeffLevels;;\r\nDay;Level;Note\r\n" + saved, "--column", "level") == clean
    expect(1, "not empty", program, "series.csv")
    assert "elsewhere/series" in expect(1, "scripts/get-data series", program)
    Path("marks.csv").write_text("t;n\n" + "".join(f"{t};1.{t:03}\n" for t in range(100)))
    marks = [program, "marks.csv", "--out", "marks", "--window", 4, "--epochs", 1]
    expect(1, "thousands", *marks)
    assert float(expect(0, "step,", *marks, "--decimal-mark", ",").split(",")[-1]) > 1000
    expect(1, '"x" under "Note" is no number', program, "series.csv", "--out", "new")
    expect(
        1, "too few", program, "series.csv", "--out", "new", "--column", "Level", "--window", 400
    )


def check_run(program, learnt, *arguments):
    """Checks what the templates of a task have in common."""
    expect(1, "scripts/get-data", program, "nowhere")
    assert "elsewhere/" in expect(1, "scripts/get-data", program)
    expect(2, "--help", program, "--unknown")
    run = [program, "data", "--out", "run", *arguments]
    said = expect(0, learnt, *run)
    assert Path("run/model.onnx").stat().st_size > 0
    expect(1, "run is not empty", *run)
    assert expect(0, learnt, *run, "--resume") == said
    return said


def check_images(program):
    Path("data").mkdir()
    for part, count in {"train": 240, "t10k": 30}.items():
        labels = bytes(random.randrange(3) for _ in range(count))
        pixels = bytes(200 * (i // 32 == label) for label in labels for i in range(96))
        images = struct.pack(">4i", 0x803, count, 12, 8) + pixels
        Path(f"data/{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        Path(f"data/{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 0x801, count) + labels
        )
    check_run(program, "accuracy: 1\n", "--epochs", 12)
    known = Path("data/train-labels-idx1-ubyte")
    old = known.read_bytes()
    known.write_bytes(old[:8] + bytes(2 - label for label in old[8:]))
    expect(1, "in the labels", program, "data", "--out", "run", "--resume")
    Path("data/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images)[:-9])
    expect(1, "no whole IDX file", program, "data")


def check_speech(program):
    Path("data/more").mkdir(parents=True)
    for take in range(32):
        label, pitches = [("a", [1]), ("B", [2]), ("ab", [1, 2])][take % 3]
        tones = [9000 * math.sin(pitch * i) for pitch in [0, *pitches, 0] for i in range(500)]
        with wave.open(f"data/more/{label}_{take}.WAV", "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(array("h", (int(x + random.gauss(0, 30)) for x in tones)).tobytes())
    check_run(program, "accuracy: 1\n", "--epochs", 60)
    shutil.copy("data/more/a_0.WAV", "data/a+b_0.wav")
    expect(1, "a+b_0: a label", program, "data")


def check_translation(program):
    Path("data").mkdir()
    words = {"eins": "one", "zwei": "two", "drei": "three"}
    lines = [line for count in (1, 2) for line in itertools.product(words, repeat=count)]
    for part, copies in {"train": 5, "val": 1}.items():
        Path(f"data/{part}.de").write_text("".join(" ".join(x) + "\r\n" for x in lines) * copies)
        english = "".join(" ".join(map(words.get, line)) + "\n" for line in lines)
        Path(f"data/{part}.en").write_text(english * copies)
    check_run(program, "one\ntwo\nthree\none one\none two\n", "--epochs", 40)
    Path("data/train.en").write_text(Path("data/train.en").read_text().replace("one", "uno"))
    expect(1, "in the target words", program, "data", "--out", "run", "--resume")
    Path("data/val.en").write_text("one\n")
    expect(1, "equal numbers of lines", program, "data")


def check_video(program):
    def write_npy(path, code, shape, values):
        header = f"{{'descr': '<{code}4', 'fortran_order': False, 'shape': {shape}}}\n".encode()
        start = b"\x93NUMPY\1\0" + struct.pack("<H", len(header))
        Path(path).write_bytes(start + header + array(code, values).tobytes())

    Path("data").mkdir()
    for part in ("train", "test"):
        labels = [label for label in random.choices(range(3), k=40) for _ in range(12)]
        features = [
            900 + (label == i) + random.gauss(0, 0.01) for label in labels for i in range(3)
        ]
        write_npy(f"data/{part}_features.npy", "f", (480, 3), features)
        write_npy(f"data/{part}_labels.npy", "i", (480,), labels)
        rows = "".join(f"48;{48 * video}\n" for video in range(10))
        Path(f"data/{part}_videos.tsv").write_text("Frames;First_Row\n" + rows)
    # The gate keeps an eighth of the frames, so it may notice a change a little late.
    said = check_run(program, "accuracy: ", "--epochs", 100)
    assert float(said.split()[-1]) > 0.97, said
    write_npy("data/train_labels.npy", "i", (480,), labels)
    expect(1, "in the labels", program, "data", "--out", "run", "--resume")
    Path("data/test_videos.tsv").write_text("frames,first_row\n48,470\n")
    expect(1, "video 1 is no range", program, "data")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    random.seed(0)
    globals()[f"check_{TEMPLATE.stem}"](build_alone())
