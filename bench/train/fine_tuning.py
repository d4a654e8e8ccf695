"""A step of fine-tuning an exported ResNet-18 and a 4-layer encoder, beside PyTorch's.

Run it with the Python of scripts/install-peers --python. README.md has the method.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import Tensor, nn

HERE = Path(__file__).parent
# PyTorch's time is that of its faster way.
VARIANTS = {"resnet18": ["plain", "channels_last"], "encoder": ["plain"]}


class Encoder(nn.Module):  # type: ignore[misc]
    """It has the sizes of BERT-mini, and classifies by its first token."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(8000, 256)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(256, 4, 1024, 0, "gelu", batch_first=True)
                for _ in range(4)
            )
        )
        self.head = nn.Linear(256, 10)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.words(tokens))[:, 0])


def problem(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    """Returns a model in training mode, and a batch of 16 with its labels."""
    torch.manual_seed(0)
    labels = torch.randint(10, (16,))
    if name == "encoder":
        return Encoder(), torch.randint(8000, (16, 128)), labels
    return torchvision.models.resnet18(num_classes=10), torch.randn(16, 3, 224, 224), labels


def export(name: str, folder: Path) -> None:
    model, batch, labels = problem(name)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "input.npy", batch.numpy())
    np.save(folder / "labels.npy", labels.int().numpy())
    mode = torch.onnx.TrainingMode.TRAINING
    options = {"dynamo": False, "do_constant_folding": False, "training": mode}
    torch.onnx.export(model, (batch,), folder / "model.onnx", opset_version=17, **options)


def time_pytorch(
    name: str, variant: str, threads: int, seconds: float
) -> tuple[float, list[float]]:
    """Returns a step's milliseconds, and the first three losses."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    model, batch, labels = problem(name)
    if variant == "channels_last":
        model, batch = (x.to(memory_format=torch.channels_last) for x in (model, batch))
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    times: list[float] = []
    losses = []
    while sum(times[1:]) < seconds or len(times) < 4:
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(batch), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        times.append(time.perf_counter() - start)
        losses.append(loss.item())
    return 1e3 * statistics.median(times[1:]), losses[:3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the exported models")
    parser.add_argument("--program", default=HERE / "../../build/release/bench/train_step")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    given = parser.parse_args()
    print("| Model | ms | PyTorch, ms | vs PyTorch | Largest difference of the losses |")
    print("|---|--:|--:|--:|--:|")
    for name, variants in VARIANTS.items():
        export(name, given.folder / name)
        command = [given.program, given.folder / name, f"--threads={given.threads}"]
        rounds = []
        for _ in range(given.rounds):
            ours = json.loads(subprocess.check_output([*command, f"--seconds={given.seconds}"]))
            ms, losses = min(
                time_pytorch(name, one, given.threads, given.seconds) for one in variants
            )
            difference = float(np.max(np.abs(np.array(ours["losses"]) / losses - 1)))
            if not difference < 1e-3:
                sys.exit(f"{name}: PyTorch's losses are {losses}, but ours are {ours['losses']}")
            rounds.append((ours["ms"], ms, ms / ours["ms"], difference))
        figures = map(statistics.median, zip(*rounds, strict=True))
        print("| {} | {:.0f} | {:.0f} | {:.2f} | {:.0e} |".format(name, *figures), flush=True)


if __name__ == "__main__":
    main()
