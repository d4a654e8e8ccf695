"""Exports the networks that judge the shipped policy. It was neither trained nor tuned on them.

Usage: export.py FOLDER   It needs PyTorch and torchvision. The weights are random.
"""

import sys
from pathlib import Path

import torch
import torchvision

NETWORKS = (
    "resnet18",
    "densenet121",
    "efficientnet_b0",
    "mobilenet_v3_large",
    "regnet_y_800mf",
    "shufflenet_v2_x1_0",
    "convnext_tiny",
)


def export(model: torch.nn.Module, shape: tuple[int, ...], path: Path) -> None:
    # The exporter stores equal parameters once, which would make them look tied.
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    torch.onnx.export(model.eval(), (torch.zeros(shape),), path, dynamo=False, opset_version=17)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for name in NETWORKS:
        export(torchvision.models.get_model(name), (1, 3, 224, 224), folder / f"{name}.onnx")
    layer = torch.nn.TransformerEncoderLayer(384, 6, 1536, activation="gelu", batch_first=True)
    export(torch.nn.TransformerEncoder(layer, 12), (1, 128, 384), folder / "encoder.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
