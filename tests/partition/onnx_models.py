"""Small ONNX models, written field by field."""

import struct


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def port(name: bytes, extents: list[int | str] | None) -> bytes:
    """Returns a float32 input. An extent of -1 or with a name is open, and None is any shape."""

    def axis(extent: int | str) -> bytes:
        if isinstance(extent, str):
            return field(2, extent.encode())
        return field(1, extent) if extent >= 0 else b""

    shape = b"" if extents is None else field(2, b"".join(field(1, axis(one)) for one in extents))
    return field(11, field(1, name) + field(2, field(1, field(1, 1) + shape)))


def node(op: bytes, inputs: list[bytes], output: bytes) -> bytes:
    return field(1, b"".join(field(1, name) for name in inputs) + field(2, output) + field(4, op))


def model(graph: bytes) -> bytes:
    """Returns a model whose output is the tensor "y"."""
    return field(1, 8) + field(8, field(2, 13)) + field(7, graph + field(12, field(1, b"y")))


def relu_model(extents: list[int | str] | None) -> bytes:
    return model(node(b"Relu", [b"x"], b"y") + port(b"x", extents))


def exported_model(location: str, extents: list[int | str]) -> tuple[bytes, bytes]:
    """Returns two products of 16 by 16 weights and their data file, laid out as PyTorch does."""
    graph = node(b"MatMul", [b"x", b"a"], b"h") + node(b"MatMul", [b"h", b"b"], b"y")
    for index, name in enumerate((b"a", b"b")):
        entries = {"location": location, "offset": str(1024 * index), "length": "1024"}
        place = b"".join(
            field(13, field(1, key.encode()) + field(2, value.encode()))
            for key, value in entries.items()
        )
        graph += field(5, 2 * field(1, 16) + field(2, 1) + field(8, name) + place + field(14, 1))
    return model(graph + port(b"x", extents)), struct.pack("<512f", *range(512))
