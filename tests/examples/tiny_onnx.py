"""Writes small ONNX files, with nothing to install. Field numbers are those of onnx.proto."""

import struct

FLOAT, INT64, BOOL = 1, 7, 9


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def field(number, *values):
    """Returns the field once for each value, which is a whole number, a string or a message."""
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(number * 8) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number * 8 + 2) + varint(len(data)) + data
    return encoded


def constant(name, shape, values, kind=FLOAT):
    code = {FLOAT: "f", INT64: "q", BOOL: "?"}[kind]
    data = struct.pack(f"<{len(values)}{code}", *values)
    return field(1, *shape) + field(2, kind) + field(8, name) + field(9, data)


def port(name, shape=None, kind=FLOAT):
    """Declares a tensor. A string in `shape` names an open axis."""
    tensor = field(1, kind)
    if shape is not None:
        axes = [field(2 if isinstance(extent, str) else 1, extent) for extent in shape]
        tensor += field(2, field(1, *axes))
    return field(1, name) + field(2, field(1, tensor))


def attribute(name, value):
    """The value is a graph, or a whole number of at least zero."""
    number, kind = (3, 2) if isinstance(value, int) else (6, 5)
    return field(1, name) + field(number, value) + field(20, kind)


def node(op, inputs, output, **settings):
    attributes = [attribute(name, value) for name, value in settings.items()]
    return field(1, *inputs) + field(2, output) + field(4, op) + field(5, *attributes)


def graph(nodes, inputs, outputs, constants=()):
    return field(1, *nodes) + field(5, *constants) + field(11, *inputs) + field(12, *outputs)


def write_model(path, *parts):
    """The parts are the arguments of `graph`."""
    path.write_bytes(field(1, 8) + field(7, graph(*parts)) + field(8, field(2, 13)))
    return path
