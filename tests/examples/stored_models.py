"""The training examples still use the models that their earlier versions wrote.

Usage: stored_models.py TRAIN_CNN [--write]   With --write, it trains a sample that is missing.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tiny_data import images, sentences, tones, videos

SAMPLES = Path(__file__).parent / "samples"
VERSION = 2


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
        later = (SAMPLES / f"{program}_1.safetensors").read_bytes().replace(key + b"1", key + b"9")
        damaged = bytearray(newest.read_bytes())
        damaged[-1] ^= 1
        for contents, message in ((later, "version 9"), (damaged, "checksum")):
            weights.write_bytes(contents)
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            assert done.returncode == 1 and message in done.stderr, done


check("train_cnn", images, "--items", "4", "--batch", "4", "--classes", "4", "--filters", "2")
check("train_speech", tones, "--hidden", "6", "--batch", "1", "--normalise", "dataset")
check("train_translation", sentences, "--hidden", "8", "--least-count", "1")
check("train_video", videos, "--hidden", "4")
