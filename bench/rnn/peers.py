"""One LSTM peer of bench/rnn: peers.py torch|torch_native|onnxruntime THREADS.

Each line of input is a request. {"prepare": FILE} loads a problem, and replaces the file with its
results. {"runs": N} answers with the mean seconds of N runs.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

Tensors = dict[str, Any]
CPUS = sorted(os.sched_getaffinity(0))


class Peer(NamedTuple):
    version: str
    run: Callable[[], object]
    results: Tensors


def torch_peer(tensors: Tensors, threads: int, with_onednn: bool) -> Peer:
    import torch
    from torch.nn.utils import rnn

    torch.set_num_threads(threads)
    torch.backends.mkldnn.enabled = with_onednn
    given = {name: torch.from_numpy(values) for name, values in tensors.items()}
    training = "output_gradient" in given
    lstm = torch.nn.LSTM(given["weight_ih_l0"].shape[1], given["weight_hh_l0"].shape[1])
    lstm.load_state_dict({name: given[name] for name in lstm.state_dict()})
    lstm.train(training)

    def packed(frames: Any) -> Any:
        return rnn.pack_padded_sequence(frames, given["lengths"], enforce_sorted=False)

    # Packing is done here, once, and is not timed.
    ragged = "lengths" in given
    source = packed(given["input"]) if ragged else given["input"]
    leaf = source.data if ragged else source
    gradient = given.get("output_gradient")
    if training:
        leaf.requires_grad_()
        gradient = packed(gradient).data if ragged else gradient

    def run() -> Any:
        if not training:
            with torch.inference_mode():
                return lstm(source)[0]
        lstm.zero_grad()
        leaf.grad = None
        output = lstm(source)[0]
        (output.data if ragged else output).backward(gradient)
        return output

    output = run()
    if ragged:
        output = rnn.pad_packed_sequence(output, total_length=len(given["input"]))[0]
    results = {"output": output.detach().contiguous().numpy()}
    if training:
        results["recurrent_gradient"] = lstm.weight_hh_l0.grad.contiguous().numpy()
    return Peer(torch.__version__, run, results)


def onnxruntime_peer(tensors: Tensors, threads: int) -> Peer:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    def reordered(name: str) -> Any:
        i, f, g, o = np.split(tensors[name], 4)
        return np.concatenate([i, o, f, g])[None]

    frames = tensors["input"]
    hidden = tensors["weight_hh_l0"].shape[1]
    output = np.zeros((frames.shape[0], 1, frames.shape[1], hidden), np.float32)
    constants = {
        "W": reordered("weight_ih_l0"),
        "R": reordered("weight_hh_l0"),
        "B": np.concatenate([reordered("bias_ih_l0"), reordered("bias_hh_l0")], axis=1),
    }
    if "lengths" in tensors:
        constants["lengths"] = tensors["lengths"]
    graph = helper.make_graph(
        [helper.make_node("LSTM", ["X", *constants], ["Y"], hidden_size=hidden)],
        "lstm",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, frames.shape)],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, output.shape)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if 1 < threads <= len(CPUS):
        os.sched_setaffinity(0, CPUS[:1])
        others = ";".join(str(cpu + 1) for cpu in CPUS[1:threads])
        options.add_session_config_entry("session.intra_op_thread_affinities", others)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    binding.bind_cpu_input("X", frames)
    binding.bind_output("Y", "cpu", 0, np.float32, output.shape, output.ctypes.data)

    def run() -> object:
        session.run_with_iobinding(binding)
        return frames, output  # the binding only points to them

    run()
    return Peer(onnxruntime.__version__, run, {"output": output})


def mean_seconds(run: Callable[[], object], runs: int) -> float:
    # The benchmark's own threads spin for some milliseconds after their turn.
    warm = time.perf_counter() + 0.03
    while time.perf_counter() < warm:
        run()
    start = time.perf_counter()
    for _ in range(runs):
        run()
    return (time.perf_counter() - start) / runs


def main() -> None:
    variant, threads = sys.argv[1], int(sys.argv[2])
    # After a stop the system may wake all threads on one core, and leave them there for a turn.
    if threads > 1:
        os.environ.update(OMP_PROC_BIND="spread", OMP_PLACES="cores")
    peer = Peer("", lambda: None, {})
    for line in sys.stdin:
        request = json.loads(line)
        if "runs" in request:
            print(json.dumps({"seconds": mean_seconds(peer.run, request["runs"])}), flush=True)
            continue
        tensors = {name: values.copy() for name, values in load_file(request["prepare"]).items()}
        if variant == "onnxruntime":
            peer = onnxruntime_peer(tensors, threads)
        else:
            peer = torch_peer(tensors, threads, with_onednn=variant == "torch")
        save_file(peer.results, request["prepare"])
        print(json.dumps({"version": peer.version}), flush=True)


if __name__ == "__main__":
    main()
