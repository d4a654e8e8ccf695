"""Prints an ONNX model of one Relu.

Usage: relu_model.py EXTENT...   Those of its input, with -1 for an open one.
"""

import sys

from onnx_models import relu_model

sys.stdout.buffer.write(relu_model([int(extent) for extent in sys.argv[1:]]))
