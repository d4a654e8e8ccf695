"""Gives the programs input past each limit of docs/limits.md, with 1 GiB of address space.

Each must be refused within a second, by a message that names the limit.
"""

import json
import resource
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

EXAMPLES = Path(__file__).resolve().parents[2] / "build/release/examples"
Field = tuple[int, int | str | bytes]


class Case(NamedTuple):
    name: str
    mention: str
    command: str
    files: Mapping[str, str | bytes]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: Field) -> bytes:
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [varint(number << 3), varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [varint(number << 3 | 2), varint(len(data)), data]
    return b"".join(parts)


def node(op: str, inputs: str, output: str, *attributes: bytes) -> bytes:
    fields: list[Field] = [(1, name) for name in inputs.split()]
    return message((1, message(*fields, (2, output), (4, op), *((5, a) for a in attributes))))


def port(number: int, name: str, shape: list[int]) -> bytes:
    extents = message(*((1, message((1, extent))) for extent in shape))
    return message((number, message((1, name), (2, message((1, message((1, 1), (2, extents))))))))


def integers(name: str, values: list[int]) -> bytes:
    data = struct.pack(f"<{len(values)}q", *values)
    return message((5, message((1, len(values)), (2, 7), (8, name), (9, data))))


def listed(name: str, values: list[int]) -> bytes:
    return message((1, name), *((8, value) for value in values), (20, 7))


def onnx(name: str, mention: str, graph: bytes, shape: list[int] | None = None) -> Case:
    graph += port(11, "x", shape or [1]) + port(12, "y", [])
    model = message((1, 8), (7, graph), (8, message((1, ""), (2, 17))))
    return Case(f"ONNX: {name}", mention, "run_model m.onnx", {"m.onnx": model})


def onnx_cases() -> Iterator[Case]:
    relu = node("Relu", "x", "y")
    yield onnx("nodes", "1000000 nodes", relu * 1_000_001)
    yield onnx("axes", "16", relu, [1] * 17)
    yield onnx("one tensor", "8 GiB", relu, [1 << 16, 1 << 16])
    yield onnx(
        "attributes", "256", node("Relu", "x", "y", *(listed(f"a{i}", [1]) for i in range(257)))
    )
    nested = relu
    for _ in range(65):
        nested = node("If", "x", "y", message((1, "then_branch"), (6, nested), (20, 5)))
    yield onnx("nesting", "64", nested)
    large = integers("s", [1 << 15, 1 << 15]) + node("Expand", "x s", "e")
    large += b"".join(node("Softmax", "e", f"v{i}") for i in range(10))
    large += node("Max", " ".join(f"v{i}" for i in reversed(range(10))), "m")
    large += node("Sum", "m " + " ".join(f"v{i}" for i in range(10)), "t")
    yield onnx("the arena", "32 GiB", large + node("ReduceMax", "t", "y"))
    folded = integers("s", [1 << 15, 1 << 15]) + node("ConstantOfShape", "s", "c")
    folded += b"".join(node(op, "c", f"v{i}") for i, op in enumerate(("Softmax", "Exp", "Sin")))
    folded += node("Sum", "x v0 v1 v2", "t") + node("ReduceMax", "t", "y")
    yield onnx("computed constants", "8 GiB", folded)
    wide = [listed("kernel_shape", [1 << 27]), listed("pads", [(1 << 27) - 1] * 2)]
    yield onnx("a pooling's taps", "2^26", node("MaxPool", "x", "y", *wide), [1, 1, 4])
    sizes = message((1, message((1, "x"), (1, ""), (1, ""), (1, "s"), (2, "y"), (4, "Resize"))))
    yield onnx("a resize's outputs", "2^24", integers("s", [1 << 25]) + sizes)

    values = message((1, 0), (2, 1), (8, "w"))
    sparse = message((1, values), (2, message((1, 0), (2, 7))), (3, 1 << 16), (3, 1 << 16))
    yield onnx("a sparse tensor", "8 GiB", node("Add", "x w", "y") + message((15, sparse)))
    parts = (
        integers("s", [1 << 25]) + node("Expand", "x s", "e") + node("SplitToSequence", "e", "q")
    )
    yield onnx("a sequence", "2^24", parts + node("SequenceAt", "q s", "y"))

    place = message((1, "location"), (2, "w.bin"))
    weights = b"".join(
        message((5, message((1, 1 << 20), (2, 1), (8, f"w{i}"), (13, place), (14, 1))))
        for i in range(300)
    )
    total = node("Sum", " ".join(f"w{i}" for i in range(300)), "y")
    external = onnx("external data", "16 times", weights + total)
    yield external._replace(files={**external.files, "w.bin": bytes(4 << 20)})


def text_cases() -> Iterator[Case]:
    def caffe(name: str, mention: str, text: str) -> Case:
        text = "input: 'x' input_shape { dim: 1 }\n" + text
        return Case(f"Caffe: {name}", mention, "run_model m.prototxt", {"m.prototxt": text})

    def relay(name: str, mention: str, body: str) -> Case:
        text = f"def @main(%x: Tensor[(1), float32]) {{ {body} }}"
        return Case(f"Relay: {name}", mention, "run_model m.relay", {"m.relay": text})

    yield caffe("nodes", "1000000", "layer{type:'ReLU' bottom:'x' top:'x'}\n" * 1_000_001)
    yield caffe("nesting", "64", "a {" * 1_000_000)
    yield relay("nodes", "1000000", "".join(f"%{i}=tanh(%x);" for i in range(1_000_001)) + "%x")
    yield relay("nesting", "64", "tanh(" * 1_000_000)


def file_cases() -> Iterator[Case]:
    model = {"m.relay": "def @main(%x: Tensor[(1), float32]) { tanh(%x) }"}

    def npy(name: str, mention: str, shape: list[int]) -> Case:
        header = str({"descr": "<f4", "fortran_order": False, "shape": tuple(shape)}).encode()
        data = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header
        return Case(
            f".npy: {name}", mention, "run_model m.relay --input x.npy", {**model, "x.npy": data}
        )

    def safetensors(name: str, mention: str, header: str) -> Case:
        data = struct.pack("<Q", len(header)) + header.encode()
        return Case(
            f"safetensors: {name}", mention, "run_model m.relay --weights w", {**model, "w": data}
        )

    yield npy("axes", "64", [1] * 65)
    yield npy("values", "2^48", [1 << 25, 1 << 25])
    yield safetensors("nesting", "nested", '{"a":' * 1_000_000)
    huge = {"dtype": "F32", "shape": [1 << 25, 1 << 25], "data_offsets": [0, 0]}
    yield safetensors("values", "2^48", json.dumps({"w": huge}))

    layer = {
        "supportedOnFpga": 1,
        "cpuLatency": 1,
        "fpgaLatency": 1,
        "isBackwardNode": 0,
        "size": 1,
    }
    graph = {"maxSizePerFPGA": 9, "maxFPGAs": 2, "maxCPUs": 1, "edges": []}
    layers = json.dumps({**graph, "nodes": [{"id": i, **layer} for i in range(100_001)]})
    yield Case("Partitioning: layers", "100000", "partition g.json", {"g.json": layers})
    chip = {"columns": 4097, "rows": 1, "core_flops": 1, "core_bytes": 1, "link_bandwidth": 1}
    files = {**model, "c.json": json.dumps(chip)}
    yield Case("Partitioning: cores", "4096", "partition m.relay --chip c.json", files)


def is_refused(case: Case) -> bool:
    program, *arguments = case.command.split()
    with tempfile.TemporaryDirectory() as folder:
        for name, data in case.files.items():
            (Path(folder) / name).write_bytes(data.encode() if isinstance(data, str) else data)
        start = time.perf_counter()
        result = subprocess.run(
            [EXAMPLES / program, *arguments],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=60,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)),
        )
        seconds = time.perf_counter() - start
    good = result.returncode == 1 and case.mention in result.stderr and seconds < 1
    verdict = "" if good else "**Failed.** "
    print(f"| {case.name} | {seconds:.2f} | {verdict}{result.stderr.strip()[:150]} |")
    return good


if __name__ == "__main__":
    print("| Input | Seconds | Message |\n|---|--:|---|")
    results = [
        is_refused(case) for cases in (onnx_cases, text_cases, file_cases) for case in cases()
    ]
    sys.exit(0 if all(results) else 1)
