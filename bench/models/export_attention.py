"""Exports networks with attention or GELU to ONNX, with inputs and the output in float64.

Usage: export_attention.py FOLDER [NAME]...
It needs `transformers` and `timm`, and downloads the trained networks from Hugging Face. The others
have seeded random weights. A name that ends in "-dynamo" takes PyTorch's newer exporter.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download


def write(module: torch.nn.Module, example: torch.Tensor, folder: Path) -> None:
    """Exports a module of one input, and keeps its first output."""

    def first_output(value: torch.Tensor) -> torch.Tensor:
        result = module(value)
        return result if isinstance(result, torch.Tensor) else result[0]

    wrapper = torch.nn.Module()
    wrapper.inner, wrapper.forward = module, first_output
    options: dict[str, Any] = (
        {"dynamo": True, "external_data": False}
        if folder.name.endswith("-dynamo")
        else {"dynamo": False, "opset_version": 17}
    )
    np.save(folder / "input_0.npy", example.numpy())
    torch.onnx.export(wrapper.eval(), (example,), folder / "model.onnx", **options)
    with torch.no_grad():
        np.save(folder / "output_0.npy", wrapper.double()(example.double()).numpy())


def from_timm(name: str, folder: Path) -> None:
    model = timm.create_model(name)
    shape = model.default_cfg["input_size"]
    # Batch norm's statistics come from data, or a deep network's values fade to nothing.
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
    with torch.no_grad():
        # Some blocks start with a factor of about zero, which would hide their errors.
        for key, parameter in model.named_parameters():
            if key.endswith((".gamma", ".weight")) and parameter.abs().max() < 1e-4:
                parameter.uniform_(0.2, 1)
        model.train()(torch.randn(4, *shape))
    write(model, torch.randn(1, *shape), folder)


def trained(name: str, shape: tuple[int, ...], folder: Path) -> None:
    model = transformers.AutoModel.from_pretrained(name)
    write(model.encoder if "whisper" in name else model, torch.randn(shape), folder)


def minilm(lengths: list[int], folder: Path) -> None:
    """The published file, on random tokens. Shorter sentences are padded to the longest."""
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copyfile(source, folder / "model.onnx")
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    inputs = [torch.randint(1000, 30000, mask.shape) * mask, mask, 0 * mask]
    for index, tensor in enumerate(inputs):
        np.save(folder / f"input_{index}.npy", tensor.numpy())
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    with torch.no_grad():
        np.save(folder / "output_0.npy", model.double()(*inputs)[0].numpy())


NETWORKS: dict[str, Callable[[Path], None]] = {
    "deit_tiny": partial(from_timm, "deit_tiny_patch16_224"),
    "convnext_tiny": partial(from_timm, "convnext_tiny"),
    "minilm_128": partial(minilm, [128]),
    "whisper_tiny": partial(trained, "openai/whisper-tiny", (1, 80, 3000)),
    "swin_tiny": partial(from_timm, "swin_tiny_patch4_window7_224"),
    "mobilevit_s": partial(from_timm, "mobilevit_s"),
    "levit_128": partial(from_timm, "levit_128"),
    "dinov2_small": partial(trained, "facebook/dinov2-small", (1, 3, 224, 224)),
    "wav2vec2_base": partial(trained, "facebook/wav2vec2-base-960h", (1, 32000)),
    "minilm_16": partial(minilm, [16]),
    "minilm_batch": partial(minilm, [8 + 120 * i // 31 for i in range(32)]),
}

if __name__ == "__main__":
    for network in sys.argv[2:] or NETWORKS:
        torch.manual_seed(0)
        target = Path(sys.argv[1], network)
        target.mkdir(parents=True, exist_ok=True)
        NETWORKS[network.removesuffix("-dynamo")](target)
