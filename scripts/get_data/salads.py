"""Turns the MATLAB files of 50 Salads' first split into the arrays that train_video reads."""

import struct
from array import array
from collections.abc import Iterator

from . import Files

_PEOPLE = {
    "train": (1, 2, 4, 5, 7, 9, 10, 11, 13, 15, 16, 17, 18, 20, 21, 23, 24, 25, 26, 27),
    "test": (3, 6, 14, 19, 22),
}
_VIDEOS = {
    part: [f"{person:02}-{take}" for person in people for take in (1, 2)]
    for part, people in _PEOPLE.items()
}
_PATH = "features/50Salads/SpatialCNN_mid/Split_1/rgb-{}.avi.mat"
_FEATURES = 128
_CLASSES = """background add_dressing add_oil add_pepper add_salt add_vinegar cut_cheese
    cut_cucumber cut_lettuce cut_tomato mix_dressing mix_ingredients peel_cucumber
    place_cheese_into_bowl place_cucumber_into_bowl place_lettuce_into_bowl
    place_tomato_into_bowl serve_salad_onto_plate""".split()

PATHS = tuple(_PATH.format(video) for videos in _VIDEOS.values() for video in videos)


def _elements(data: bytes) -> Iterator[bytes]:
    """Yields the contents of each data element of an uncompressed little-endian MAT 5 file."""
    at = 0
    while at < len(data):
        tag, size = struct.unpack_from("<II", data, at)
        small_size = tag >> 16  # Up to four bytes are stored within the tag.
        if small_size:
            yield data[at + 4 : at + 4 + small_size]
            at += 8
        else:
            yield data[at + 8 : at + 8 + size]
            at += 8 + (size + 7) // 8 * 8


def _read_video(file: bytes) -> tuple[bytes, list[int]]:
    """Returns the features, frame after frame, and the labels.

    The checksum fixes the formats: A is float32 [frames, features] in column-major order, and Y
    is int64 [frames, 1].
    """
    matrices = {}
    for matrix in _elements(file[128:]):
        _flags, _shape, name, values = _elements(matrix)
        matrices[name] = values
    labels = [label for (label,) in struct.iter_unpack("<q", matrices[b"Y"])]
    columns = array("f", matrices[b"A"])
    frames = len(labels)
    return b"".join(columns[frame::frames].tobytes() for frame in range(frames)), labels


def _npy(dtype: str, shape: tuple[int, ...], values: bytes) -> bytes:
    header = f"{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}, }}".ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + values


def arrays(files: Files) -> Files:
    """Joins each part's videos, and lists where each of them starts."""
    result = {"classes.txt": "".join(f"{name}\n" for name in _CLASSES).encode()}
    for part, videos in _VIDEOS.items():
        features: list[bytes] = []
        labels: list[int] = []
        table = "video\tfirst_row\tframes\n"
        for video in videos:
            own_features, own_labels = _read_video(files[_PATH.format(video)])
            table += f"{video}\t{len(labels)}\t{len(own_labels)}\n"
            features.append(own_features)
            labels += own_labels
        frames = len(labels)
        result[f"{part}_features.npy"] = _npy("<f4", (frames, _FEATURES), b"".join(features))
        result[f"{part}_labels.npy"] = _npy("<i4", (frames,), struct.pack(f"<{frames}i", *labels))
        result[f"{part}_videos.tsv"] = table.encode()
    return result
