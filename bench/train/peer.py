"""The training examples' models in PyTorch, on the weights and the batch that train_step wrote.

Usage: peer.py MODEL FOLDER THREADS SECONDS [VARIANT]
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

Weights = dict[str, Tensor]


def dense(weights: Weights, name: str) -> nn.Linear:
    outputs, inputs = weights[f"{name}.weight"].shape
    return nn.Linear(inputs, outputs, bias=f"{name}.bias" in weights)


def lstm(weights: Weights, name: str) -> nn.LSTM:
    rows, inputs = weights[f"{name}.weight_ih_l0"].shape
    return nn.LSTM(inputs, rows // 4, bidirectional=f"{name}.weight_ih_l0_reverse" in weights)


def run_packed(layer: nn.LSTM, x: Tensor, lengths: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    y, state = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
    return rnn.pad_packed_sequence(y, total_length=len(x))[0], state


def run_both_ways(
    layer: nn.LSTM, x: Tensor, lengths: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """A packed batch misses oneDNN's kernels. On a padded one they run, though the padding then
    reaches the reverse direction: a result that is not the same, but a time to beat."""
    if "padded" not in sys.argv or not layer.training:
        return run_packed(layer, x, lengths)
    frames, states = layer(x)
    return frames, states


def masked_loss(logits: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
    return functional.cross_entropy(
        logits.flatten(0, 1), labels.flatten(), ignore_index=-1, label_smoothing=smoothing
    )


class Cnn(nn.Module):  # type: ignore[misc]
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        filters = len(weights["conv1.weight"])
        self.conv1 = nn.Conv2d(1, filters, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(filters, 2 * filters, 3, padding=1, bias=False)
        self.norm1, self.norm2 = nn.BatchNorm2d(filters), nn.BatchNorm2d(2 * filters)
        self.hidden, self.output = dense(weights, "hidden"), dense(weights, "output")
        if "channels_last" in sys.argv:
            self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        for conv, norm in (self.conv1, self.norm1), (self.conv2, self.norm2):
            x = functional.max_pool2d(norm(conv(x)).relu_(), 2)
        x = functional.dropout(self.hidden(x.flatten(1)).relu_(), 0.25, self.training)
        return functional.cross_entropy(self.output(x), labels)


class Speech(nn.Module):  # type: ignore[misc]
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.lstm, self.output = lstm(weights, "lstm"), dense(weights, "output")
        self.drop = nn.Dropout(0.2)

    def forward(self, frames: Tensor, lengths: Tensor, labels: Tensor) -> Tensor:
        y = self.output(self.drop(run_both_ways(self.lstm, self.drop(frames), lengths)[0]))
        return functional.ctc_loss(y.log_softmax(2), labels, lengths, torch.ones_like(lengths))


class Translation(nn.Module):  # type: ignore[misc]
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.source_words = nn.Embedding(*weights["source_words.weight"].shape)
        self.target_words = nn.Embedding(*weights["target_words.weight"].shape)
        self.encoder, self.decoder = lstm(weights, "encoder"), lstm(weights, "decoder")
        self.keys, self.mix, self.output = (dense(weights, x) for x in ("keys", "mix", "output"))
        self.drop = nn.Dropout(0.2)

    def forward(
        self, source: Tensor, lengths: Tensor, target: Tensor, _: Tensor, labels: Tensor
    ) -> Tensor:
        memory, last = run_both_ways(self.encoder, self.drop(self.source_words(source)), lengths)
        first = tuple(state.transpose(0, 1).flatten(1)[None] for state in last)
        queries = self.decoder(self.drop(self.target_words(target)), first)[0]
        scores = queries.transpose(0, 1) @ self.keys(memory).permute(1, 2, 0)
        scores = scores.masked_fill(torch.arange(len(source)) >= lengths[:, None, None], -1e30)
        context = (scores.softmax(2) @ memory.transpose(0, 1)).transpose(0, 1)
        mixed = self.mix(torch.cat([queries, context], 2)).tanh()
        return masked_loss(self.output(self.drop(mixed)), labels, 0.1)


class VideoLstm(nn.Module):  # type: ignore[misc]
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.rnn, self.output = lstm(weights, "rnn"), dense(weights, "output")

    def recur(self, frames: Tensor) -> Tensor:
        return self.rnn(frames)[0]

    def forward(self, frames: Tensor, _: Tensor, labels: Tensor) -> Tensor:
        mask = functional.dropout(torch.ones(frames.shape[1:]), 0.3, self.training)
        return masked_loss(self.output(self.recur(frames * mask)), labels)


class Video(VideoLstm):
    """D-LSTM, stepping over segments and then expanding all frames at once, as Sennit does."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.rnn.weight_unit_l0 = nn.Parameter(weights["rnn.weight_unit_l0"])

    @staticmethod
    def find_starts(frames: Tensor) -> Tensor:
        x = frames.numpy()
        starts = np.ones(x.shape[:2], bool)
        anchor, elapsed = x[0].copy(), np.ones(x.shape[1])
        for t in range(1, len(x)):
            starts[t] = (np.square(x[t] - anchor).mean(1) > 0.01) | (elapsed == 16)
            anchor[starts[t]] = x[t, starts[t]]
            elapsed = np.where(starts[t], 1, elapsed + 1)
        return torch.from_numpy(starts)

    def recur(self, frames: Tensor) -> Tensor:
        layer, (steps, batch, _) = self.rnn, frames.shape
        starts = self.find_starts(frames)
        segment = starts.cumsum(0) - 1
        counts = torch.zeros(int(segment.max()) + 1, batch)
        durations = counts.scatter_add(0, segment, torch.ones(steps, batch)).clamp(min=1)
        anchors = (durations.cumsum(0) - durations).long().clamp(max=steps - 1)
        column = torch.arange(batch)
        before = torch.cat([torch.ones(1, batch), durations[:-1]]).log()[..., None]
        bias = layer.bias_ih_l0 + layer.bias_hh_l0 + before * layer.weight_unit_l0[:4].flatten()
        sums = frames[anchors, column] @ layer.weight_ih_l0.T + bias
        rate = layer.weight_unit_l0[4].sigmoid()

        def advance(parts: list[Tensor], elapsed: Tensor) -> tuple[Tensor, Tensor]:
            c, loss_rate, gain, out = parts
            decay = torch.expm1(-loss_rate * (1 + rate * (elapsed[..., None] - 1)))
            c = c + decay * (c + gain)
            return out * c.tanh(), c

        h = c = torch.zeros(batch, layer.hidden_size)
        kept = []
        for given, duration in zip(sums.unbind(), durations.unbind(), strict=True):
            i, f, g, o = torch.addmm(given, h, layer.weight_hh_l0.T).chunk(4, 1)
            loss_rate = functional.softplus(-f).clamp(min=1e-20)
            kept.append(
                [c, loss_rate, i.sigmoid() * g.tanh() / torch.expm1(-loss_rate), o.sigmoid()]
            )
            h, c = advance(kept[-1], duration)
        elapsed = torch.arange(steps)[:, None] - anchors[segment, column] + 1
        return advance([torch.stack(x)[segment, column] for x in zip(*kept, strict=True)], elapsed)[
            0
        ]


def main() -> None:
    name, folder, threads, seconds = sys.argv[1], Path(sys.argv[2]), *map(float, sys.argv[3:5])
    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)
    models = {"cnn": Cnn, "speech": Speech, "translation": Translation}
    weights = load_file(folder / "weights.safetensors")
    model: nn.Module = (models | {"video": Video, "video_lstm": VideoLstm})[name](weights)
    model.load_state_dict(weights)
    batch = [torch.from_numpy(np.load(path)) for path in sorted(folder.glob("input_*.npy"))]
    batch = [x if x.is_floating_point() else x.long() for x in batch]
    with torch.no_grad():
        loss, ours = float(model.eval()(*batch)), float(np.load(folder / "loss.npy"))
    if not abs(loss - ours) <= 1e-4 * abs(loss):
        sys.exit(f"{name}: PyTorch's loss is {loss}, but Sennit's is {ours}")
    optimiser = torch.optim.Adam(model.train().parameters(), 1e-4, fused=True)
    times: list[float] = []
    while sum(times[2:]) < seconds or len(times) < 5:
        start = time.perf_counter()
        optimiser.zero_grad()
        model(*batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        times.append(time.perf_counter() - start)
    print(json.dumps({"ms": 1e3 * statistics.median(times[2:])}))


if __name__ == "__main__":
    main()
