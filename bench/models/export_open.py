"""Writes the models with open axes that the `shapes` benchmark takes.

Usage: export_open.py FOLDER [LANGUAGE_MODEL]
It needs `transformers`, and downloads all-MiniLM-L6-v2 and distilgpt2 from Hugging Face. Given the
name of another language model there, it writes only that, as FOLDER/model.onnx.
"""

import shutil
import sys
from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, DynamicCache


def export_segmenter(path: Path) -> None:
    """ResNet-18's layers, with random weights and a head that labels each pixel."""
    torch.manual_seed(0)
    layers = list(torchvision.models.resnet18(weights=None).children())[:-2]
    head = [torch.nn.Conv2d(512, 21, 1), torch.nn.Upsample(scale_factor=32, mode="bilinear")]
    torch.onnx.export(
        torch.nn.Sequential(*layers, *head).eval(),
        (torch.randn(1, 3, 64, 64),),
        path,
        input_names=["image"],
        dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}},
        opset_version=17,
        dynamo=False,
    )


def export_decoder(name: str, path: Path) -> None:
    """A language model with its cache among the inputs and outputs, named as Optimum names them."""
    model = AutoModelForCausalLM.from_pretrained(
        name, attn_implementation="eager", dtype=torch.float32
    )
    config = model.config
    layers = range(config.num_hidden_layers)
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    past_shape = (1, heads, 3, config.hidden_size // config.num_attention_heads)
    parts = [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]

    def step(
        ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer in layers:
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(
            ids, past_key_values=cache, attention_mask=mask, position_ids=positions, use_cache=True
        )
        return result.logits, *(part for one in cache.layers for part in (one.keys, one.values))

    wrapper = torch.nn.Module()
    wrapper.model, wrapper.forward = model.eval(), step
    axes = {
        "input_ids": {0: "batch", 1: "tokens"},
        "attention_mask": {0: "batch", 1: "all"},
        "position_ids": {0: "batch", 1: "tokens"},
        **{f"past_key_values.{part}": {0: "batch", 2: "past"} for part in parts},
    }
    ids, mask = (torch.ones(1, length, dtype=torch.int64) for length in (2, 5))
    torch.onnx.export(
        wrapper,
        (ids, mask, torch.tensor([[3, 4]]), *(torch.zeros(past_shape) for _ in parts)),
        path,
        input_names=list(axes),
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    if len(sys.argv) > 2:
        export_decoder(sys.argv[2], folder / "model.onnx")
        sys.exit()
    encoder = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copyfile(encoder, folder / "minilm.onnx")
    export_segmenter(folder / "segmenter.onnx")
    export_decoder("distilbert/distilgpt2", folder / "distilgpt2.onnx")
