"""Prints an ONNX model of one Relu.

Usage: relu_model.py EXTENT...   Those of its input, each below 128, or -1 for an open one.
"""

import sys


def field(number, value):
    """One of protobuf's, with fewer than 128 bytes or below 128."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def relu_model(extents):
    axes = b"".join(field(1, field(1, extent) if extent >= 0 else b"") for extent in extents)
    port = field(1, b"x") + field(2, field(1, field(1, 1) + field(2, axes)))
    node = field(1, b"x") + field(2, b"y") + field(4, b"Relu")
    graph = field(1, node) + field(11, port) + field(12, field(1, b"y"))
    return field(1, 8) + field(8, field(2, 13)) + field(7, graph)


if __name__ == "__main__":
    sys.stdout.buffer.write(relu_model(map(int, sys.argv[1:])))
