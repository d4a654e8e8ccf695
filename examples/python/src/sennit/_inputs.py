"""Chooses the inputs of a comparison: the user's files, and made-up values for the rest."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core import Error, Port

Shape = tuple[int, ...]
# Each input's arrays, by its name. Only a sequence may have several.
Inputs = dict[str, list[NDArray[Any]]]


def read_array(path: Path, port: Port) -> NDArray[Any]:
    """Reads a .npy file as the input's type. Floats may be rounded; no other value may change."""
    with path.open("rb") as file:
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # A damaged header gives any error of Python's parser.
            raise Error(f"{path} is not a .npy file of numbers: {error}") from error
    dtype = np.dtype(port.dtype)
    if array.dtype.kind not in ("biuf" if dtype.kind == "f" else "biu"):
        raise Error(f'{path} holds {array.dtype.name}, but the input "{port.name}" is {dtype}.')
    with np.errstate(over="ignore"):
        converted = array.astype(dtype, order="C")
    changed = np.isinf(converted) != np.isinf(array) if dtype.kind == "f" else converted != array
    if changed.any():
        raise Error(
            f'{path} holds {array[changed][0]}, but the input "{port.name}" is {dtype}, '
            "which has no such value."
        )
    return converted


def usual_extent(name: str, axis: int, rank: int) -> int:
    """Returns an extent that most models accept for an open axis."""
    if axis == 0 or "batch" in name.lower():
        return 1
    if "channel" in name.lower():
        return 3
    is_image_side = rank == 4 and axis >= 2
    return 224 if is_image_side else 64


def choose_shape(port: Port, extents: dict[str, int]) -> Shape:
    """Closes the open axes. Those of one name get one extent, which is kept in `extents`."""
    if port.shape is None:
        raise Error(f'the input "{port.name}" declares no shape, so give --shape or --input.')
    shape = []
    for axis, declared in enumerate(port.shape):
        if isinstance(declared, int):
            shape.append(declared)
        elif declared is None:
            shape.append(usual_extent("", axis, len(port.shape)))
        else:
            usual = usual_extent(declared, axis, len(port.shape))
            shape.append(extents.setdefault(declared, usual))
    return tuple(shape)


def made_up_array(port: Port, shape: Shape, generator: np.random.Generator) -> NDArray[Any]:
    """Returns values that most models accept.

    Floats are from 0 to 1, and bytes are pixels of any value. Wider integers are often indices,
    which 0 and 1 keep in range. A mask or a lone integer, which is often a count, is all ones.
    """
    dtype = np.dtype(port.dtype)
    if "mask" in port.name.lower() or (dtype.kind != "f" and all(n == 1 for n in shape)):
        return np.ones(shape, dtype)
    if dtype.kind == "f":
        return generator.random(shape).astype(dtype)
    is_byte = dtype.kind != "b" and dtype.itemsize == 1
    return generator.integers(0, 256 if is_byte else 2, shape).astype(dtype)


def port_named(ports: Sequence[Port], name: str) -> Port:
    for port in ports:
        if port.name == name:
            return port
    names = ", ".join(f'"{port.name}"' for port in ports) or "none"
    raise Error(f'there is no input "{name}"; the inputs are {names}.')


def read_inputs(
    ports: Sequence[Port], in_order: Sequence[Path], by_name: Sequence[tuple[str, Path]]
) -> Inputs:
    if len(in_order) > len(ports):
        raise Error(f"{len(in_order)} inputs are given, but the model takes {len(ports)}.")
    inputs: Inputs = {}
    for name, path in [*zip((port.name for port in ports), in_order, strict=False), *by_name]:
        port = port_named(ports, name)
        if name in inputs and not port.is_sequence:
            raise Error(f'the input "{name}" is given twice.')
        inputs.setdefault(name, []).append(read_array(path, port))
    return inputs


def complete_inputs(
    ports: Sequence[Port], given: Inputs, shapes: Mapping[str, Shape], axes: Mapping[str, int]
) -> Inputs:
    """Returns every input. A named axis takes its extent from `axes`, `given` or `shapes`."""
    if both := sorted(shapes.keys() & given.keys()):
        raise Error(f'the input "{both[0]}" has both a file and a --shape; give only one.')
    names = {axis for port in ports for axis in port.shape or () if isinstance(axis, str)}
    if unknown := sorted(axes.keys() - names):
        listed = ", ".join(f'"{name}"' for name in sorted(names)) or "none"
        raise Error(f'there is no axis "{unknown[0]}"; the named axes are {listed}.')

    extents = dict(axes)
    known = {name: arrays[0].shape for name, arrays in given.items()} | dict(shapes)
    for name, shape in known.items():
        for axis, extent in zip(port_named(ports, name).shape or (), shape, strict=False):
            if not isinstance(axis, str):
                continue
            if axes.get(axis, extent) != extent:
                raise Error(f'--axis makes "{axis}" {axes[axis]}, but in "{name}" it is {extent}.')
            extents.setdefault(axis, extent)

    generator = np.random.default_rng(0)
    inputs: Inputs = {}
    for port in ports:
        shape = known[port.name] if port.name in known else choose_shape(port, extents)
        inputs[port.name] = given.get(port.name) or [made_up_array(port, shape, generator)]
    return inputs
