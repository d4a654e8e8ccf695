import itertools

import onnx
import pytest


@pytest.fixture
def write_model(tmp_path):
    """Gives a function that saves a graph in ONNX's text syntax, and returns the file's path."""
    numbers = itertools.count()

    def write(graph):
        path = tmp_path / f"model_{next(numbers)}.onnx"
        header = '<ir_version: 10, opset_import: ["" : 21], producer_name: "tests">'
        onnx.save(onnx.parser.parse_model(f"{header} test {graph}"), path)
        return path

    return write
