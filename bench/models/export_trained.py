"""Exports two trained networks with real inputs, to see what quantising them costs.

Usage: export_trained.py FOLDER PHOTO...
FOLDER/resnet18_photos gives the logits of the photos, and FOLDER/minilm_similarities the cosines
between some sentences. It needs `timm` and `transformers`, and downloads both from Hugging Face.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image

SENTENCES = [
    "The cat sleeps on the warm windowsill.",
    "A kitten is napping in the sun.",
    "Interest rates rose again this quarter.",
    "The central bank tightened its policy.",
    "She repaired the bicycle's rear brake.",
    "How do I fix the brakes on my bike?",
    "Heavy rain flooded the valley overnight.",
    "The recipe calls for two eggs and some flour.",
]


def export(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, tensor in enumerate(inputs):
        np.save(folder / f"input_{index}.npy", tensor.numpy())
    names = [f"x{index}" for index in range(len(inputs))]
    torch.onnx.export(
        module.eval(),
        inputs,
        folder / "model.onnx",
        input_names=names,
        dynamic_axes={name: {0: "batch"} for name in names},
        dynamo=False,
        opset_version=17,
    )


def resnet18(photos: list[str], folder: Path) -> None:
    """Random crops of the photos calibrate it."""
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    config = timm.data.resolve_model_data_config(model)
    images = [Image.open(path).convert("RGB") for path in photos]
    whole, crop = (timm.data.create_transform(**config, is_training=flag) for flag in (False, True))
    export(model, (torch.stack([whole(image) for image in images]),), folder)
    np.save(folder / "calibration.npy", torch.stack([crop(image) for image in images * 8]).numpy())


def minilm(folder: Path) -> None:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")

    def similarities(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        sums = (model(ids, mask)[0] * mask[..., None]).sum(1)
        units = torch.nn.functional.normalize(sums)
        return units @ units.T

    wrapper = torch.nn.Module()
    wrapper.inner, wrapper.forward = model, similarities
    export(wrapper, (tokens["input_ids"], tokens["attention_mask"]), folder)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    torch.manual_seed(1)
    resnet18(sys.argv[2:], Path(sys.argv[1]) / "resnet18_photos")
    minilm(Path(sys.argv[1]) / "minilm_similarities")
