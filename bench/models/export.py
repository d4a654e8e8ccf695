"""Exports torchvision's networks to ONNX, with seeded random weights and an input for each.

Usage: export.py FOLDER [NAME]...
A name may end in a size, as "googlenet-64". "empty_nodes" is 8 branches of 250 one-value nodes.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import torchvision
from onnx import helper

SEVEN = [
    "resnet18",
    "resnet50",
    "googlenet",
    "inception_v3",
    "squeezenet1_1",
    "mobilenet_v2",
    "vgg16",
]


def export_empty_nodes(folder: Path) -> None:
    nodes = [
        helper.make_node("Abs", [f"{branch}.{i}" if i else branch], [f"{branch}.{i + 1}"])
        for branch in "abcdefgh"
        for i in range(250)
    ]
    nodes.insert(0, helper.make_node("Split", ["x"], list("abcdefgh")))
    nodes.append(helper.make_node("Sum", [f"{branch}.250" for branch in "abcdefgh"], ["y"]))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [8])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1])
    graph = helper.make_graph(nodes, "empty", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "input_0.npy", np.ones(8, np.float32))


def export(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if name == "empty_nodes":
        return export_empty_nodes(folder)
    name, _, pixels = name.partition("-")
    torch.manual_seed(0)
    heads = (
        {"aux_logits": False, "init_weights": False}
        if name in ("googlenet", "inception_v3")
        else {}
    )
    model = torchvision.models.get_model(name, weights=None, **heads)
    size = int(pixels or (299 if name == "inception_v3" else 224))
    # Batch norm's statistics come from data, or a deep network's values fade to nothing.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, size, size))
    image = torch.randn(1, 3, size, size)
    np.save(folder / "input_0.npy", image.numpy())
    torch.onnx.export(model.eval(), (image,), folder / "model.onnx", opset_version=17, dynamo=False)


if __name__ == "__main__":
    for network in sys.argv[2:] or SEVEN:
        export(network, Path(sys.argv[1], network))
