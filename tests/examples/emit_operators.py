"""A header-only program on the header of run_model --emit-operators gives run_model's results.

Usage: emit_operators.py RUN_MODEL COMPILER
"""

import json
import math
import os
import struct
import sys
import tempfile
from pathlib import Path

from expect import expect
from tiny_onnx import BOOL, constant, graph, node, port, write_model

RUN_MODEL = Path(sys.argv[1]).resolve()
TESTS = Path(__file__).resolve().parent
VALUES = [math.sin(i) for i in range(12)]
WEIGHTS = [1.5, -0.5, 0.25]


def write_network(name, last_op):
    """Only the branches of its If have Relu and `last_op`."""
    branches = {
        "then_branch": graph([node("Relu", ["filtered"], "a")], [], [port("a")]),
        "else_branch": graph([node(last_op, ["filtered"], "b")], [], [port("b")]),
    }
    nodes = [node("Conv", ["x", "w"], "filtered"), node("If", ["condition"], "y", **branches)]
    constants = [constant("w", [1, 1, 1, 3], WEIGHTS), constant("condition", [], [True], BOOL)]
    return write_model(Path(name), nodes, [port("x", [1, 1, 1, 12])], [port("y")], constants)


def emitted(*arguments):
    return json.loads(expect(0, "", RUN_MODEL, *arguments, "--emit-operators", "--json"))


def require_outputs(name):
    wanted = [max(0, sum(w * VALUES[i + k] for k, w in enumerate(WEIGHTS))) for i in range(10)]
    assert math.dist(struct.unpack("<10f", Path(name).read_bytes()[-40:]), wanted) < 1e-5


def check_program():
    model = write_network("net\n#error in a name *\\\n.ONNX", "Neg")
    header = expect(0, "", RUN_MODEL, model, "--emit-operators")
    operators = ["Relu", "Neg", "If", "Conv"]
    assert emitted(model) == {"format": "onnx", "operators": operators, "header": header}
    Path("operators.hpp").write_text(header)
    flags = ["-std=c++20", "-O0", "-Wall", "-Wextra", "-Werror", "-MD", "-MF", "headers.txt"]
    paths = ["-I.", f"-I{TESTS.parents[1] / 'include'}", TESTS / "chosen_operators.cpp"]
    expect(0, "", sys.argv[2], *flags, *paths, "-o", "program")
    compiled = Path("headers.txt").read_text()
    assert "sennit/ops/conv.hpp" in compiled
    for other in ("ops/all", "ops/recurrent", "ops/softmax", "formats/caffe", "formats/relay"):
        assert f"sennit/{other}.hpp" not in compiled, other

    layout = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1, 1, 1, 12)}".ljust(117) + b"\n"
    Path("x.npy").write_bytes(struct.pack("<8sH118s12f", b"\x93NUMPY\1\0", 118, layout, *VALUES))
    expect(0, "", "./program", model, "x.npy", "y.npy")
    expect(0, "", RUN_MODEL, model, "--input", "x.npy", "--out", ".")
    require_outputs("y.npy")
    require_outputs("output_0.npy")
    other = write_network("other.onnx", "Softmax")
    for message in ("Softmax", "only the operators that it chose"):
        expect(1, message, "./program", other, "x.npy", "y.npy")


def check_options():
    caffe = Path("net.prototxt")
    caffe.write_text("""input: 'x' input_shape { dim: 1 dim: 4 }
        layer { name: 'fc' type: 'InnerProduct' bottom: 'x' top: 'y'
                inner_product_param { num_output: 3 } }""")
    report = emitted(caffe, "--precision", "bf16", "--namespace", "app::net")
    assert report["format"] == "caffe" and "sennit.MissingWeights" in report["operators"], report
    for text in (
        "&sennit::ops::SennitMissingWeights,",
        "<sennit/ops/missing_weights.hpp>",
        "sennit::read_caffe(path, weights)",
        "sennit::with_bfloat16(",
        "namespace app::net {",
    ):
        assert text in report["header"], text
    expect(1, "Unknown", RUN_MODEL, write_network("odd.onnx", "Unknown"), "--emit-operators")
    expect(1, "must end in", RUN_MODEL, "net", "--emit-operators")
    expect(2, "--out", RUN_MODEL, caffe, "--emit-operators", "--out", ".")
    expect(2, "--device cpu", RUN_MODEL, caffe, "--emit-operators", "--device", "cuda")
    expect(2, "--emit-operators", RUN_MODEL, caffe, "--namespace", "net")
    for name in ("1st", "a b", "a::", "a {} namespace b"):
        expect(2, "C++ name", RUN_MODEL, caffe, "--emit-operators", "--namespace", name)


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    check_options()
    check_program()
