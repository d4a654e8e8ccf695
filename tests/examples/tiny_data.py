"""Tiny data sets for the training examples.

Each function fills a folder, and returns some inputs for --predict and the right answer.

Usage: tiny_data.py FOLDER   Writes the images and the videos.
"""

import math
import struct
import sys
import wave
from pathlib import Path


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


if __name__ == "__main__":
    images(Path(sys.argv[1]))
    videos(Path(sys.argv[1]))
