"""Shows that loading grows linearly: times run_model on long chains of nodes, in each format."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

RUN_MODEL = Path(__file__).resolve().parents[2] / "build/release/examples/run_model"


def write_onnx(path: Path, count: int) -> None:
    import onnx
    from onnx import helper

    def port(index: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(f"v{index}", onnx.TensorProto.FLOAT, [1, 8])

    nodes = [
        helper.make_node("Add", [f"v{i}", f"v{i - 1}"], [f"v{i + 1}"])
        if i % 2
        else helper.make_node("Tanh", [f"v{i}"], [f"v{i + 1}"])
        for i in range(count)
    ]
    graph = helper.make_graph(nodes, "chain", [port(0)], [port(count)])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def write_caffe(path: Path, count: int) -> None:
    layers = (
        f"layer {{ name: 'n{i}' bottom: 'v{i}' top: 'v{i + 1}' "
        + (f"bottom: 'v{i - 1}' type: 'Eltwise' }}" if i % 2 else "type: 'TanH' }")
        for i in range(count)
    )
    path.write_text("input: 'v0' input_shape { dim: [1, 8] }\n" + "\n".join(layers))


def write_relay(path: Path, count: int) -> None:
    calls = "".join(
        f"  %v{i + 1} = " + (f"add(%v{i}, %v{i - 1});\n" if i % 2 else f"tanh(%v{i});\n")
        for i in range(count)
    )
    path.write_text(f"def @main(%v0: Tensor[(1, 8), float32]) {{\n{calls}  %v{count}\n}}\n")


def measure(path: Path) -> str:
    command = [str(RUN_MODEL), str(path), "--threads", "1", "--repeat", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        figures = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    return f"{figures['first_result_ms']:.0f} ms, {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[10_000, 100_000])
    writers = {"onnx": write_onnx, "prototxt": write_caffe, "relay": write_relay}
    print("| Nodes | " + " | ".join(writers) + " |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for count in parser.parse_args().nodes:
            cells = []
            for suffix, write in writers.items():
                path = Path(folder) / f"chain.{suffix}"
                # In a process of its own, since a child's peak memory counts its parent's.
                if os.fork() == 0:
                    write(path, count)
                    os._exit(0)
                os.wait()
                cells.append(measure(path))
            print(f"| {count:,} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
