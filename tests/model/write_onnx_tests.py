"""Writes the operator tests of the installed onnx package as the files that onnx_suite reads.

Usage: write_onnx_tests.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests


def message(value, port):
    if isinstance(value, TensorProto):
        return value
    if port.type.HasField("sequence_type"):
        return numpy_helper.from_list(value)
    if port.type.HasField("optional_type"):
        return numpy_helper.from_optional(value)
    return numpy_helper.from_array(np.asarray(value))


def main():
    for case in load_model_tests(kind="node"):
        data = Path(sys.argv[1], case.name, "test_data_set_0")
        data.mkdir(parents=True, exist_ok=True)
        (data.parent / "model.onnx").write_bytes(case.model.SerializeToString())
        inputs, outputs = case.data_sets[0]
        graph = case.model.graph
        sides = ("input", inputs, graph.input), ("output", outputs, graph.output)
        for kind, values, ports in sides:
            for index, (value, port) in enumerate(zip(values, ports, strict=False)):
                (data / f"{kind}_{index}.pb").write_bytes(message(value, port).SerializeToString())


if __name__ == "__main__":
    main()
