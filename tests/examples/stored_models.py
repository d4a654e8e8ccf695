"""The training examples still use the models that their earlier versions wrote.

Usage: stored_models.py TRAIN_CNN [--write]   With --write, it trains a sample that is missing.
"""

import json
import math
import shutil
import struct
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

SAMPLES = Path(__file__).parent / "samples"
VERSION = 1


def images(folder):
    """Each has a bright row whose number is its label."""
    pixels = bytes(200 * (row % 5 == 0) for row in range(16) for _ in range(4))
    for part in ("train", "t10k"):
        labels = struct.pack(">2I4B", 0x801, 4, *range(4))
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(labels)
        header = struct.pack(">4I", 0x803, 4, 4, 4)
        (folder / f"{part}-images-idx3-ubyte").write_bytes(header + pixels)
    return ["t10k-images-idx3-ubyte"], '["0", "1", "2", "3"]'


def tones(folder):
    for label, hertz in (("l", 300), ("h", 2500)):
        for take in (0, 5, 10, 11):
            values = [8000 * math.sin(hertz * n * math.pi / 4000) * n / 1600 for n in range(1600)]
            with wave.open(str(folder / f"{label}_tone_{take}.wav"), "wb") as file:
                file.setparams((1, 2, 8000, 0, "NONE", ""))
                file.writeframes(struct.pack("<1600h", *map(round, values)))
    return ["l_tone_0.wav", "h_tone_0.wav"], '["l", "h"]'


def sentences(folder):
    for part in ("train", "val", "test2016"):
        (folder / f"{part}.de").write_text("eins zwei\ndrei\n")
        (folder / f"{part}.en").write_text("one two\nthree\n")
    return ["val.de"], '["one two", "three"]'


def write_npy(path, code, shape, values):
    header = f"{{'descr': '<{code}4', 'fortran_order': False, 'shape': {shape}}}\n".encode()
    data = struct.pack(f"<H{len(header)}s{len(values)}{code}", len(header), header, *values)
    path.write_bytes(b"\x93NUMPY\1\0" + data)


def videos(folder):
    labels = [frame // 8 % 2 for frame in range(160)]
    features = [x for frame, label in enumerate(labels) for x in (label, frame % 3 / 50 - label)]
    (folder / "classes.txt").write_text("sit\nstand\n")
    for part in ("train", "test"):
        write_npy(folder / f"{part}_features.npy", "f", (160, 2), features)
        write_npy(folder / f"{part}_labels.npy", "i", (160,), labels)
        (folder / f"{part}_videos.tsv").write_text("".join(f"v {16 * n} 16\n" for n in range(10)))
    write_npy(folder / "clip.npy", "f", (16, 2), features[:32])
    return ["clip.npy"], r'["clip.npy\t0\t8\tsit", "clip.npy\t8\t8\tstand"]'


def check(program, make_data, *arguments):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs, expected = make_data(folder)
        command = [Path(sys.argv[1]).resolve().with_name(program), "--out", ".", "--json"]
        weights = folder / "weights.safetensors"
        newest = SAMPLES / f"{program}_{VERSION}.safetensors"
        if "--write" in sys.argv and not newest.exists():
            training = ["--data", ".", "--epochs", "150", "--learning-rate", "0.02", *arguments]
            subprocess.run(command + training, cwd=folder, check=True)
            shutil.copy(weights, newest)
        command += ["--predict", *inputs]
        for version in range(1, VERSION + 1):
            shutil.copy(SAMPLES / f"{program}_{version}.safetensors", weights)
            answer = json.dumps(json.loads(subprocess.check_output(command, cwd=folder)))
            assert expected in answer, f"{program}, version {version}: {answer}"
        key = b'"program_version":"'
        weights.write_bytes(newest.read_bytes().replace(key + b"%d" % VERSION, key + b"9"))
        later = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert later.returncode == 1 and "version 9" in later.stderr, later


check("train_cnn", images, "--items", "4", "--batch", "4", "--classes", "4", "--filters", "2")
check("train_speech", tones, "--hidden", "6", "--batch", "1", "--normalise", "dataset")
check("train_translation", sentences, "--hidden", "8", "--least-count", "1")
check("train_video", videos, "--hidden", "4")
