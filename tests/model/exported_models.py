"""Checks `run_model` against ONNX Runtime on small models from both of PyTorch's exporters.

Usage: exported_models.py RUN_MODEL FOLDER [MODEL]...
The models have random weights and open axes. Each runs on two sets of input shapes, as exported and
after ONNX Runtime's optimiser. FOLDER keeps the exports and their inputs; delete it to export
again. The result is a Markdown table, and the exit status is 1 if a model is refused or wrong, or
if none could be compared.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torchvision
import transformers

TOLERANCE = 1e-4  # of each output's largest magnitude
VOCABULARY = 96
EXPORTERS = {"TorchScript": False, "dynamo": True}
# The sizes of the open axes: the first set is for exporting, and the others are for the runs.
SIZES = [
    {"batch": 2, "tokens": 7, "targets": 5, "frames": 6, "height": 96, "width": 128},
    {"batch": 3, "tokens": 11, "targets": 4, "frames": 8, "height": 112, "width": 80},
    {"batch": 1, "tokens": 19, "targets": 9, "frames": 5, "height": 75, "width": 101},
]


@dataclass
class Input:
    name: str
    axes: tuple[int | str, ...]  # an open axis has a name

    def sample(self, sizes: dict[str, int]) -> Any:
        shape = [sizes[axis] if isinstance(axis, str) else axis for axis in self.axes]
        if self.name.endswith("ids"):
            return torch.randint(3, VOCABULARY, shape)
        if self.name.endswith("mask"):
            mask = torch.ones(shape, dtype=torch.int64)
            mask[-1, -2:] = 0
            return mask
        return torch.rand(shape)

    def open_axes(self) -> dict[int, str]:
        return {i: axis for i, axis in enumerate(self.axes) if isinstance(axis, str)}


@dataclass
class Network:
    module: Any
    inputs: list[Input]
    call: Callable[..., Any]  # takes the inputs in order, and returns a tensor or a tuple of them


TOKENS = [Input("input_ids", ("batch", "tokens")), Input("attention_mask", ("batch", "tokens"))]
TARGETS = Input("decoder_input_ids", ("batch", "targets"))
STACK = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TWO_STACKS = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
}
SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def from_transformers(module: Any, inputs: list[Input], outputs: int = 1) -> Network:
    def call(*values: Any) -> Any:
        named = {one.name: value for one, value in zip(inputs, values, strict=True)}
        return module(**named).to_tuple()[:outputs]

    return Network(module, inputs, call)


def bert() -> Network:
    return from_transformers(transformers.BertModel(transformers.BertConfig(**STACK)), TOKENS, 2)


def roberta() -> Network:
    config = transformers.RobertaConfig(**STACK)
    return from_transformers(transformers.RobertaModel(config), TOKENS, 2)


def gpt2() -> Network:
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=4, use_cache=False, **SPECIAL_TOKENS
    )
    return from_transformers(transformers.GPT2LMHeadModel(config), TOKENS)


def llama() -> Network:
    config = transformers.LlamaConfig(num_key_value_heads=2, use_cache=False, **STACK)
    return from_transformers(transformers.LlamaForCausalLM(config), TOKENS)


def t5() -> Network:
    config = transformers.T5Config(
        vocab_size=VOCABULARY,
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=1,
        num_heads=4,
        attn_implementation="eager",  # the default does not export with dynamo
        use_cache=False,
    )
    return from_transformers(transformers.T5ForConditionalGeneration(config), [*TOKENS, TARGETS])


def whisper() -> Network:
    config = transformers.WhisperConfig(
        vocab_size=VOCABULARY,
        num_mel_bins=16,
        max_source_positions=20,
        decoder_start_token_id=1,
        use_cache=False,
        **SPECIAL_TOKENS,
        **TWO_STACKS,
    )
    features = Input("input_features", ("batch", 16, 40))
    mask = Input("decoder_attention_mask", TARGETS.axes)  # TorchScript cannot export without it
    module = transformers.WhisperForConditionalGeneration(config)
    return from_transformers(module, [features, TARGETS, mask])


def detr() -> Network:
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"]
    )
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=6, **TWO_STACKS)
    image = Input("pixel_values", ("batch", 3, "height", "width"))
    return from_transformers(transformers.DetrForObjectDetection(config), [image], 2)


def ssdlite() -> Network:
    """SSDlite with its own resizing and suppression. It takes one image of any size."""
    module = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights=None, weights_backbone=None, num_classes=3, score_thresh=0.5, detections_per_img=20
    )
    # With the initial statistics the features vanish, and all scores are equal. These are measured
    # on a batch, and a larger head then spreads the scores, so that rounding cannot reorder them.
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.head(list(module.backbone(torch.rand(4, 3, 320, 320) * 2 - 1).values()))
        for branch in module.head.classification_head.module_list:
            branch[-1].weight *= 2

    def call(image: Any) -> Any:
        found = module([image])[0]
        return found["boxes"], found["scores"], found["labels"]

    return Network(module, [Input("image", (3, "height", "width"))], call)


def cnn_3d() -> Network:
    module = torch.nn.Sequential(
        torch.nn.Conv3d(3, 8, (3, 5, 5), stride=(1, 2, 2), padding=(1, 2, 2)),
        torch.nn.BatchNorm3d(8),
        torch.nn.ReLU(),
        torch.nn.MaxPool3d((1, 2, 2)),
        torch.nn.Conv3d(8, 16, 3, stride=2, padding=1),
        torch.nn.ReLU(),
        torch.nn.AdaptiveAvgPool3d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(16, 10),
    )
    return Network(module, [Input("video", ("batch", 3, "frames", "height", "width"))], module)


MODELS = {
    "BERT": bert,
    "RoBERTa": roberta,
    "GPT-2": gpt2,
    "Llama": llama,
    "T5": t5,
    "Whisper": whisper,
    "DETR": detr,
    "SSDlite": ssdlite,
    "3D-CNN": cnn_3d,
}


def first_line(text: object) -> str:
    """Returns the start of a message, fit for a cell of the table."""
    return str(text).strip().partition("\n")[0].replace("|", "/")[:300]


@contextlib.contextmanager
def output_to(path: Path) -> Iterator[None]:
    """Redirects the standard output, with what PyTorch's C++ code prints."""
    sys.stdout.flush()
    saved = os.dup(1)
    with path.open("w") as log:
        os.dup2(log.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def write_model(network: Network, dynamo: bool, path: Path) -> None:
    wrapper = torch.nn.Module()
    wrapper.inner = network.module
    wrapper.forward = lambda *values: network.call(*values)
    options: dict[str, Any]
    if dynamo:
        axes = (dict.fromkeys(one.open_axes(), torch.export.Dim.DYNAMIC) for one in network.inputs)
        options = {"dynamic_shapes": (tuple(axes),), "external_data": False}
    else:
        options = {"dynamic_axes": {one.name: one.open_axes() for one in network.inputs}}
    torch.onnx.export(
        wrapper.eval(),
        tuple(one.sample(SIZES[0]) for one in network.inputs),
        path,
        input_names=[one.name for one in network.inputs],
        dynamo=dynamo,
        **options,
    )


def export(name: str, dynamo: bool, folder: Path) -> None:
    """Writes the runs' inputs, and then model.onnx, or else the exporter's error to failure.txt."""
    torch.manual_seed(0)
    network = MODELS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    for run, sizes in enumerate(SIZES[1:]):
        for i, one in enumerate(network.inputs):
            np.save(folder / f"run_{run}_input_{i}.npy", one.sample(sizes).numpy())
    try:
        with output_to(folder / "export.log"), warnings.catch_warnings(action="ignore"):
            write_model(network, dynamo, folder / "partial.onnx")
        (folder / "partial.onnx").rename(folder / "model.onnx")
    except Exception as error:  # the exporters raise errors of many types
        (folder / "failure.txt").write_text(str(error.__cause__ or error))


def relative_error(ours: Any, expected: Any) -> float:
    """Returns infinity if the types, the shapes or any integers differ, or if there is a NaN."""
    if ours.dtype != expected.dtype or ours.shape != expected.shape:
        return np.inf
    if np.array_equal(ours, expected):
        return 0.0
    error = float(np.abs(ours - expected).max() / np.abs(expected).max())
    return error if ours.dtype.kind == "f" and not np.isnan(error) else np.inf


def compare(run_model: str, model: Path, folder: Path) -> str:
    """Runs the model on the folder's inputs. Returns a verdict, with the error or the reason."""
    session = onnxruntime.InferenceSession(model)
    names = [port.name for port in session.get_inputs()]
    worst = 0.0
    for run in range(len(SIZES) - 1):
        files = sorted(folder.glob(f"run_{run}_input_*.npy"))
        expected = session.run(None, dict(zip(names, map(np.load, files), strict=True)))
        if any(output.size == 0 for output in expected):
            sys.exit(f"{folder}: an output is empty, so the comparison would show nothing.")
        with tempfile.TemporaryDirectory() as out:
            command = [run_model, str(model), "--repeat", "1", "--out", out]
            command += [f"--input={file}" for file in files]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                reason = result.stderr.rpartition(".onnx: ")[2]
                return f"REFUSED: {first_line(reason or f'status {result.returncode}')}"
            for i, output in enumerate(expected):
                worst = max(worst, relative_error(np.load(f"{out}/output_{i}.npy"), output))
    return f"{'equal' if worst <= TOLERANCE else 'WRONG'}, {worst:.0e}"


def optimised(model: Path) -> Path:
    """Has ONNX Runtime fuse the model's nodes into its own operators, and returns the new file."""
    path = model.with_name("optimised.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model, options)
    return path


def check_manual(run_model: str) -> str:
    """Runs the calls that docs/exporting.md gives for PyTorch. Returns the worse verdict."""
    page = (Path(__file__).resolve().parents[2] / "docs/exporting.md").read_text()
    blocks = [one for one in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "torch" in one]
    assert len(blocks) == len(EXPORTERS)
    model = torch.nn.Sequential(torch.nn.Embedding(VOCABULARY, 8), torch.nn.Linear(8, 3))
    ids, verdicts = Input("ids", ("batch", "tokens")), []
    for block in blocks:
        with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
            with output_to(Path("export.log")), warnings.catch_warnings(action="ignore"):
                exec(block, {"torch": torch, "model": model, "ids": ids.sample(SIZES[0])})
            for run, sizes in enumerate(SIZES[1:]):
                np.save(f"run_{run}_input_0.npy", ids.sample(sizes).numpy())
            verdicts.append(compare(run_model, Path("model.onnx"), Path()))
    return min(verdicts, key=lambda verdict: verdict.startswith("equal"))


def main(run_model: str, cache: Path, names: list[str]) -> int:
    print("| Model | Exporter | As exported | After ONNX Runtime's optimiser |\n|---|---|---|---|")
    verdicts = []
    for name in names:
        for exporter, dynamo in EXPORTERS.items():
            folder = cache / f"{name}_{exporter}"
            model, failure = folder / "model.onnx", folder / "failure.txt"
            if not model.exists() and not failure.exists():
                export(name, dynamo, folder)
            if model.exists():
                cells = [compare(run_model, file, folder) for file in (model, optimised(model))]
                verdicts += cells
            else:
                cells = ["does not export", ""]
                print(f"{failure}: {first_line(failure.read_text())}", file=sys.stderr)
            print(f"| {name} | {exporter} | {' | '.join(cells)} |", flush=True)
    manual = check_manual(str(Path(run_model).resolve()))
    print(f"The manual's calls: {manual}", file=sys.stderr)
    return 0 if verdicts and all(one.startswith("equal") for one in [*verdicts, manual]) else 1


if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(MODELS):
        sys.exit(f"{__doc__}The models are {', '.join(MODELS)}.")
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:] or list(MODELS)))
