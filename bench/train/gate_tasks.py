"""The two tasks of gates.py, as sequences with a label for each frame, or -1 for none."""

import io
import tarfile
import wave
from collections import defaultdict
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Sequence = tuple[Floats, NDArray[np.int32]]
Parts = dict[str, list[Sequence]]

HOP, WINDOW, BANDS, RATE = 80, 200, 40, 8000
WORDS_IN_A_STREAM = 5


def salads(data: Path) -> Parts:
    """50 Salads, whose last tenth of the training videos validates."""

    def read(part: str) -> list[Sequence]:
        stem = data / "video/50salads" / part
        features = np.load(f"{stem}_features.npy").astype(np.float32)
        labels = np.load(f"{stem}_labels.npy").astype(np.int32)
        rows = np.loadtxt(f"{stem}_videos.tsv", int, skiprows=1, usecols=(1, 2))
        return [(features[first : first + n], labels[first : first + n]) for first, n in rows]

    known = read("train")
    split = len(known) * 9 // 10
    return {"train": known[:split], "validation": known[split:], "test": read("test")}


def log_mel(samples: Floats) -> Floats:
    windows = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(windows * np.hanning(WINDOW), 256)) ** 2
    places = (BANDS + 1) * np.log1p(np.fft.rfftfreq(256, 1 / RATE) / 700) / np.log1p(4000 / 700)
    filters = np.maximum(1 - np.abs(places[:, None] - np.arange(1, BANDS + 1)), 0)
    return np.asarray(np.log(power @ filters + 1e-8), np.float32)


def background_of(recordings: list[Floats]) -> list[Floats]:
    """The quietest 50 ms of each recording, and of those the quietest quarter."""
    pieces = [
        min(x[: len(x) // 400 * 400].reshape(-1, 400), key=lambda piece: piece.var())
        for x in recordings
    ]
    return sorted(pieces, key=lambda piece: piece.var())[: len(pieces) // 4]


def stream_of(
    words: list[tuple[int, Floats]], background: list[Floats], random: np.random.Generator
) -> Sequence:
    """Each word is followed by a pause of 0.3 to 3 s, whose frames have the word as their label."""
    audio, labels = [], []
    for digit, samples in words:
        pieces = round(np.exp(random.uniform(np.log(0.3), np.log(3))) / 0.05)
        pause = np.concatenate(
            [background[i] for i in random.integers(len(background), size=pieces)]
        )
        audio += [samples, pause]
        labels += [np.full(len(samples), -1), np.full(len(pause), digit)]
    frames = log_mel(np.concatenate(audio))
    return frames, np.concatenate(labels)[::HOP][: len(frames)].astype(np.int32)


def digits(data: Path) -> Parts:
    """Constructed streams of one speaker's digits, with that speaker's own background between."""
    words: dict[tuple[str, str], list[tuple[int, Floats]]] = defaultdict(list)
    with tarfile.open(data / "speech/fsdd.tar.gz") as archive:
        files = {one.name: archive.extractfile(one) for one in archive if one.name.endswith(".wav")}
        contents = {name: file.read() for name, file in files.items() if file}
    for name in sorted(contents):
        digit, speaker, take = Path(name).stem.split("_")
        with wave.open(io.BytesIO(contents[name])) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        part = "test" if int(take) < 5 else "validation" if int(take) < 10 else "train"
        words[part, speaker].append((int(digit), samples.astype(np.float32)))
    random = np.random.default_rng(0)
    parts: Parts = defaultdict(list)
    for (part, _), own in words.items():
        background = background_of([samples for _, samples in own])
        for chosen in random.permutation(len(own)).reshape(-1, WORDS_IN_A_STREAM):
            parts[part].append(stream_of([own[i] for i in chosen], background, random))
    return parts


def standardised(parts: Parts) -> Parts:
    known = np.concatenate([frames for frames, _ in parts["train"]])
    mean, deviation = known.mean(0), known.std(0) + 1e-6
    return {name: [((x - mean) / deviation, y) for x, y in part] for name, part in parts.items()}


def write(parts: Parts, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in parts.items():
        np.save(folder / f"{name}_features.npy", np.concatenate([x for x, _ in part]))
        np.save(folder / f"{name}_labels.npy", np.concatenate([y for _, y in part]))
        np.save(folder / f"{name}_lengths.npy", np.array([len(y) for _, y in part], np.int32))
