"""Skip RNN (Campos et al., 2018) in PyTorch, as a rival for gates.py.

After an update, the state gives a step p = sigmoid(w c + b). Steps add up over the frames, and
the LSTM updates again once they reach a half; rounding passes its gradient straight through.
Many models train at once, one for each budget and seed, along the first axis of every tensor.
"""

import math

import numpy as np
import torch
from gate_tasks import Parts, Sequence
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence


class Models:
    def __init__(self, shares: list[float], sizes: tuple[int, int, int], memory: float) -> None:
        inputs, hidden, classes = sizes
        self.shares = torch.tensor(shares)

        def uniform(rows: int, columns: int) -> Tensor:
            return (2 * torch.rand(len(shares), rows, columns) - 1) / math.sqrt(hidden)

        bias = uniform(1, 4 * hidden)
        spans = torch.log1p(memory * self.shares[:, None, None] * torch.arange(hidden) / hidden)
        bias[..., :hidden] -= spans
        bias[..., hidden : 2 * hidden] += spans
        self.weights = {
            "cell": uniform(inputs + hidden, 4 * hidden),
            "bias": bias,
            "step": 0 * uniform(hidden, 1),
            "step_bias": torch.logit(0.55 * self.shares)[:, None, None],
            "output": uniform(hidden, classes),
            "output_bias": uniform(1, classes),
        }
        for weight in self.weights.values():
            weight.requires_grad_()

    def run(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits and the updates, both [models, steps, batch, ...]."""
        w = self.weights
        h = c = torch.zeros(len(self.shares), frames.shape[1], w["step"].shape[1])
        due = torch.ones_like(h[..., :1])
        states, updates = [], []
        for x in frames:
            update = due + ((due >= 0.5).float() - due).detach()
            both = torch.cat([x.expand(len(h), -1, -1), h], 2)
            i, f, g, o = torch.baddbmm(w["bias"], both, w["cell"]).chunk(4, 2)
            new = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h, c = torch.lerp(h, o.sigmoid() * new.tanh(), update), torch.lerp(c, new, update)
            step = torch.baddbmm(w["step_bias"], c, w["step"]).sigmoid()
            due = torch.lerp((due + step).clamp(max=1), step, update)
            states.append(h)
            updates.append(update[..., 0])
        logits = torch.baddbmm(w["output_bias"], torch.stack(states, 1).flatten(1, 2), w["output"])
        return logits.unflatten(1, frames.shape[:2]), torch.stack(updates, 1)

    def measure(self, batch: list[Sequence], pool: int) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each model's loss, accuracy and share of updates."""
        frames = [pooled(torch.from_numpy(x), pool) for x, _ in batch]
        labels = pad_sequence([torch.from_numpy(y).long() for _, y in batch], padding_value=-1)
        logits, updates = self.run(pad_sequence(frames))
        logits = logits[:, torch.arange(len(labels)) // pool][:, labels >= 0]
        wanted = labels[labels >= 0].expand(len(logits), -1)
        loss = functional.cross_entropy(logits.transpose(1, 2), wanted, reduction="none").mean(1)
        live = pad_sequence([torch.ones(len(x)) for x in frames]) > 0
        return loss, (logits.argmax(2) == wanted).float().mean(1), updates[:, live].mean(1)

    def clip(self) -> None:
        """Limits each model's gradient to a norm of 1."""
        gradients = [weight.grad.nan_to_num_(0, 0, 0) for weight in self.weights.values()]
        norms = sum(one.square().sum((1, 2), keepdim=True) for one in gradients) ** 0.5
        for one in gradients:
            one.div_(torch.clamp(norms, min=1))


def pooled(frames: Tensor, pool: int) -> Tensor:
    """The mean of the `pool` frames that end at every `pool`th one."""
    padded = torch.cat([frames[:1].expand(pool - 1, -1), frames])
    return padded.unfold(0, pool, pool).mean(2)


def train(
    parts: Parts, everies: list[int], pool: int, hidden: int, memory: float, epochs: int
) -> list[dict[str, float]]:
    """Returns the results for each of `everies`, at its epoch of the least validation loss."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    known = sorted(parts["train"], key=lambda one: len(one[1]))
    batches = [known[first : first + 8] for first in range(0, len(known), 8)]
    sizes = known[0][0].shape[1], hidden, int(max(y.max() for _, y in known)) + 1
    models = Models([pool / every for every in everies], sizes, memory / pool)
    optimiser = torch.optim.Adam(models.weights.values(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * len(batches))
    least = np.full(len(everies), np.inf)
    results: list[dict[str, float]] = [{} for _ in everies]
    for _ in range(epochs):
        for index in torch.randperm(len(batches)):
            loss, _, kept = models.measure(batches[index], pool)
            optimiser.zero_grad()
            (loss + (kept / models.shares).log().square()).sum().backward()
            models.clip()
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            loss, validation, _ = models.measure(parts["validation"], pool)
            _, test, kept = models.measure(parts["test"], pool)
        for i in np.flatnonzero(loss.numpy() < least):
            least[i] = loss[i]
            results[i] = {
                "validation": float(validation[i]),
                "test": float(test[i]),
                "kept": float(kept[i]) / pool,
            }
    return results
