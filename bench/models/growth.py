"""Times run_model on single operators whose cost could grow faster than their job."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

RUN_MODEL = Path(__file__).resolve().parents[2] / "build/release/examples/run_model"


class Case(NamedTuple):
    op: str
    input: list[int]
    weights: list[int]
    attributes: dict[str, list[int]]


CASES = [
    Case("MatMul", [1000, 8, 1, 256], [8, 256, 256], {}),
    *(Case("AveragePool", [1, 1, 160_000], [], {"kernel_shape": [size]}) for size in (400, 512)),
    *(
        Case(
            "ConvTranspose",
            [1, 64, 128, 128],
            [64, 64, 3, 3],
            {"strides": [2, 2], "dilations": [d, d]},
        )
        for d in (1, 15, 16)
    ),
]


def write_model(path: Path, case: Case) -> None:
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    values = np.random.default_rng(0).standard_normal(case.weights, dtype=np.float32)
    weights = [numpy_helper.from_array(values, "w")] if case.weights else []
    node = helper.make_node(case.op, ["x", "w"][: 1 + len(weights)], ["y"], **case.attributes)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, case.input)
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([node], case.op, [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def main() -> None:
    print("| Operator | Input | Settings | ms | Peak MB |\n|---|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for case in CASES:
            # In a process of its own, since a child's peak memory counts its parent's.
            if os.fork() == 0:
                write_model(path, case)
                os._exit(0)
            os.wait()
            command = [str(RUN_MODEL), str(path), "--threads", "1", "--repeat", "20", "--json"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
                assert child.stdout is not None
                milliseconds = json.load(child.stdout)["median_ms"]
                megabytes = os.wait4(child.pid, 0)[2].ru_maxrss / 1024
            settings = case.attributes or case.weights
            print(
                f"| {case.op} | {case.input} | {settings} | {milliseconds:.1f} | {megabytes:.0f} |"
            )


if __name__ == "__main__":
    main()
