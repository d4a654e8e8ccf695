"""Writes the files that the manual's commands name, as a reader would have them.

MiniLM is downloaded from Hugging Face. The other networks have random weights, and the data are
synthetic.
"""

import math
import shutil
import wave
from pathlib import Path

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from tiny_data import tones
from tiny_onnx import INT64, node, port, write_model


def write_classifiers(folder):
    torch.manual_seed(0)
    image = torch.randn(1, 3, 224, 224)
    np.save(folder / "x.npy", image.numpy())
    for name, architecture in (("resnet18", "resnet18"), ("squeezenet", "squeezenet1_1")):
        network = torchvision.models.get_model(architecture).eval()
        torch.onnx.export(network, (image,), folder / f"{name}.onnx", dynamo=False)
    (folder / "imagenet_classes.txt").write_text("".join(f"class {n}\n" for n in range(1000)))


def write_images(folder):
    for colour in ("red", "blue"):
        (folder / "photos" / colour).mkdir(parents=True)
        for n in range(5):
            Image.new("RGB", (240 + n, 230), colour).save(folder / "photos" / colour / f"{n}.jpg")
    for name in ("cat.png", "new.jpg"):
        Image.new("RGB", (300, 260), "red").save(folder / name)


def write_texts(folder):
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    (folder / "minilm.onnx").symlink_to(minilm)
    (folder / "sentences.txt").write_text("A cat sleeps.\nShares fell today.\nA kitten naps.\n")
    names = ("input_ids", "attention_mask")
    for name in names:
        np.save(folder / f"{name}.npy", np.ones((1, 4), np.int64))
    inputs = [port(name, ["batch", "tokens"], INT64) for name in names]
    write_model(folder / "text.onnx", [node("Mul", names, "y")], inputs, [port("y", kind=INT64)])


def write_sounds(folder):
    (folder / "data/speech").mkdir(parents=True)
    recordings, _ = tones(folder / "data/speech")
    shutil.copy(folder / "data/speech" / recordings[0], folder / "seven.wav")
    with wave.open(str(folder / "noisy.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-999, 999, 4000, np.int16).tobytes())
    # As in DTLN, the first stage takes a spectrum and the second a window of samples.
    for stage, values in ((1, 257), (2, 512)):
        nodes = [node("Sigmoid", ["x"], "y"), node("Neg", ["state"], "next")]
        inputs = [port("x", [1, 1, values]), port("state", [1, 2, 128, 2])]
        write_model(folder / f"model_{stage}.onnx", nodes, inputs, [port("y"), port("next")])


def write_series(folder):
    (folder / "data/series").mkdir(parents=True)
    rows = [
        f"{1980 + n // 12}-{n % 12 + 1:02}-01,{340 + n / 8 + 3 * math.sin(n * math.pi / 6):.2f}\n"
        for n in range(480)
    ]
    (folder / "data/series/series.csv").write_text("Date,CO2\n" + "".join(rows))


def write_files(folder: Path):
    for write in (write_classifiers, write_images, write_texts, write_sounds, write_series):
        write(folder)
