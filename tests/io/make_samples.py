"""Writes the files in samples/ with NumPy, as an independent reference for the tests."""

from pathlib import Path

import numpy as np

counting = np.arange(-5, 19).reshape(2, 3, 4)

# A grouped layer in PyTorch's layouts: stride (2, 1), padding 1 on the left and 2 at the bottom.
random = np.random.default_rng(1)
x = random.standard_normal((2, 4, 5, 6)).astype("<f4")
w = random.standard_normal((6, 2, 3, 2)).astype("<f4")
padded = np.pad(x.astype("f8"), ((0, 0), (0, 0), (0, 2), (1, 0))).reshape(2, 2, 2, 7, 7)
windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (3, 4))[:, :, :, ::2]
y = np.einsum("ngcyxij,gfcij->ngfyx", windows, w.reshape(2, 3, 2, 3, 2)).reshape(2, 6, 3, 6)

SAMPLES = {
    "nchw_input": x,
    "oihw_weights": w,
    "nchw_output": y.astype("<f4"),
    "plain": counting.astype("<f4"),
    "fortran": np.asfortranarray(counting.astype("<f4")),
    "float64": counting.astype("<f8"),
    "float16": counting.astype("<f2"),
    "big_endian": counting.astype(">f4"),
    "int8": counting.astype("i1"),
    "int32": counting.astype("<i4"),
    "version2": counting.astype("<f4"),
    "version3": counting.astype("<f4"),
    "fortran_big_endian_int64": np.asfortranarray(counting.astype(">i8")),
    "scalar": np.array(2**60 + 1, "<i8"),
    "vector": np.array([1, 2, 3], "i1"),
    "empty": np.zeros((3, 0), "<f4"),
    "bool": np.array([True, False, True]),
}
for name in ["float16", "float64"]:
    SAMPLES[f"limits_{name}"] = np.array([np.finfo(name).min, np.finfo(name).max], name)
for name in ["int8", "int16", "uint8", "uint16", "uint32", "uint64"]:
    SAMPLES[f"limits_{name}"] = np.array([np.iinfo(name).min, np.iinfo(name).max], name)

folder = Path(__file__).parent / "samples"
folder.mkdir(exist_ok=True)
for name, array in SAMPLES.items():
    version = {"version2": (2, 0), "version3": (3, 0)}.get(name, (1, 0))
    with (folder / f"{name}.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
