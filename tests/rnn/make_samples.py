"""Writes the files in samples/ with PyTorch, as an independent reference for the tests.

Each layer has a state dict under "rnn.", one run under "run.", and the state dict's gradients under
"gradient.".
"""

import wave
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import rnn

STEPS, INPUTS, LENGTHS = 7, 3, [4, 7, 1]


class DLstm(nn.LSTM):
    """One layer, frame by frame, with threshold 0.5 and max_duration 3."""

    def __init__(self, hidden):
        super().__init__(INPUTS, hidden)
        self.weight_unit_l0 = nn.Parameter(torch.randn(5, hidden))

    def sequence(self, frames, h, c):
        outputs, anchor, duration = [], None, 1
        for x in frames:
            if anchor is None or duration == 3 or (x - anchor).square().mean() > 0.5:
                z = (
                    self.weight_ih_l0 @ x
                    + self.bias_ih_l0
                    + self.weight_hh_l0 @ h
                    + self.bias_hh_l0
                )
                i, f, g, o = z.view(4, -1) + self.weight_unit_l0[:4] * torch.tensor(duration).log()
                anchor, duration, start = x, 0, c
            duration += 1
            rate = nn.functional.softplus(-f)
            tau = 1 + self.weight_unit_l0[4].sigmoid() * (duration - 1)
            gain = torch.expm1(-tau * rate) / torch.expm1(-rate)
            c = torch.exp(-tau * rate) * start + gain * i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            outputs.append(h)
        return torch.stack(outputs), h, c

    def forward(self, packed, state):
        sequences = zip(rnn.unpack_sequence(packed), state[0][0], state[1][0], strict=True)
        outputs, h, c = zip(*(self.sequence(*each) for each in sequences), strict=True)
        final = torch.stack(h)[None], torch.stack(c)[None]
        return rnn.pack_sequence(outputs, enforce_sorted=False), final


def sample(layer):
    layer.double()
    rows = (layer.num_layers * (1 + layer.bidirectional), len(LENGTHS))
    sizes = [layer.proj_size or layer.hidden_size] + [layer.hidden_size] * (layer.mode == "LSTM")
    frames = (torch.randn(STEPS, len(LENGTHS), INPUTS) * 0.6).double().requires_grad_()
    first = [torch.randn(*rows, size).double().requires_grad_() for size in sizes]
    packed = rnn.pack_padded_sequence(frames, LENGTHS, enforce_sorted=False)
    output, last = layer(packed, tuple(first) if len(first) > 1 else first[0])
    results = [rnn.pad_packed_sequence(output)[0], *(last if len(first) > 1 else [last])]
    gradients = [torch.randn(result.shape).double() for result in results]
    torch.autograd.backward(results, gradients)

    run = {"input": frames, "input_gradient": frames.grad}
    run |= {"output": results[0], "output_gradient": gradients[0]}
    for i, state in enumerate(first):
        run |= {f"first_{i}": state, f"first_gradient_{i}": state.grad}
        run |= {f"last_{i}": results[1 + i], f"last_gradient_{i}": gradients[1 + i]}
    tensors = {f"run.{name}": value for name, value in run.items()}
    for name, parameter in layer.named_parameters():
        tensors |= {f"rnn.{name}": parameter, f"gradient.{name}": parameter.grad}
    tensors = {name: value.detach().float().contiguous() for name, value in tensors.items()}
    return tensors | {"run.lengths": torch.tensor(LENGTHS)}


def every_type():
    counting = torch.arange(6).view(2, 3)
    types = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 float8_e4m3fn"
    tensors = {name: counting.to(getattr(torch, name)).clone() for name in types.split()}
    return tensors | {
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 3),
        'é "😀"\n': -counting,
    }


torch.manual_seed(1)
LAYERS = {
    "lstm": nn.LSTM(INPUTS, 5, num_layers=2, bidirectional=True),
    "projected_lstm": nn.LSTM(INPUTS, 6, num_layers=2, proj_size=4),
    "gru": nn.GRU(INPUTS, 5, num_layers=2, bidirectional=True),
    "gru_without_bias": nn.GRU(INPUTS, 4, bias=False),
    "rnn": nn.RNN(INPUTS, 5),
    "relu_rnn": nn.RNN(INPUTS, 5, nonlinearity="relu"),
    "d_lstm": DLstm(5),
}
folder = Path(__file__).parent / "samples"
for name, layer in LAYERS.items():
    save_file(sample(layer), folder / f"{name}.safetensors")
save_file(every_type(), folder.parent.parent / "io/samples/types.safetensors", {"format": "pt"})

# A model with more than its LSTM, and what that makes of a stereo file.
model = nn.ModuleDict({"rec": nn.LSTM(1, 4, num_layers=2), "head": nn.Linear(4, 1)})
save_file(model.state_dict(), folder / "amplifier.safetensors")
samples = torch.randint(-32768, 32768, (100, 2), dtype=torch.int16)
with wave.open(str(folder / "stereo.wav"), "wb") as file:
    file.setparams((2, 2, 8000, 0, "NONE", ""))
    file.writeframes(samples.numpy().tobytes())
signal = samples[..., None] / 32768
np.save(folder / "stereo.npy", signal.numpy())
np.save(folder / "amplified.npy", model["rec"](signal)[0].detach().numpy())
