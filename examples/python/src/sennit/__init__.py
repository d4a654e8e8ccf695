"""Runs ONNX, Caffe and Relay models on NumPy arrays, without copies and without the GIL."""

from ._core import Error, Model, Port, __version__, instruction_set

__all__ = ["Error", "Model", "Port", "__version__", "instruction_set"]

Error.__module__ = __name__  # so that a traceback names it as its users do
