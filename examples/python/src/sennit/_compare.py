"""Runs a model in Sennit and in ONNX Runtime, and reports their distance and their times."""

import argparse
import importlib.util
import platform
import re
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from ._core import Error, Model, Port, __version__, instruction_set
from ._distance import as_list, describe, distance
from ._inputs import complete_inputs, read_inputs
from ._turn import PEER, SENNIT, Result, Turn, take

Report = dict[str, Any]


def read_ports(path: Path) -> tuple[list[Port], list[str]]:
    """Returns the model's inputs and its outputs' distinct names, if it can be compared."""
    if path.suffix.lower() != ".onnx":
        raise Error(f"{path}: ONNX Runtime reads only ONNX, so the name must end in .onnx.")
    model = Model(path)
    for port in (*model.inputs, *model.outputs):
        if port.dtype == "bfloat16":
            raise Error(f'"{port.name}" is bfloat16, which ONNX Runtime cannot pass through NumPy.')
    return model.inputs, list(dict.fromkeys(port.name for port in model.outputs))


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)", info.read_text(), re.M) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def summarise_times(threads: int, rounds: list[tuple[Result, Result]]) -> Report:
    """The speed-up is a ratio within each round, since a machine's speed drifts between rounds."""
    speedups = [theirs.median_ms / ours.median_ms for ours, theirs in rounds]
    return {
        "threads": threads,
        "median_ms": median(ours.median_ms for ours, _ in rounds),
        "peer_median_ms": median(theirs.median_ms for _, theirs in rounds),
        "speedup": median(speedups),
        "speedups": speedups,
        "first_result_ms": median(ours.first_result_ms for ours, _ in rounds),
        "peer_first_result_ms": median(theirs.first_result_ms for _, theirs in rounds),
    }


def compare(settings: argparse.Namespace) -> Report:
    if importlib.util.find_spec("onnxruntime") is None:
        raise Error("compare needs ONNX Runtime; install it with: pip install onnxruntime")
    ports, output_names = read_ports(settings.model)
    given = read_inputs(ports, settings.input, settings.named_input)
    inputs = complete_inputs(ports, given, settings.shape, settings.axis)
    feed = {p.name: inputs[p.name] if p.is_sequence else inputs[p.name][0] for p in ports}

    def take_turn(runtime: str, threads: int) -> Result:
        try:
            return take(Turn(runtime, settings.model, feed, threads, settings.seconds))
        except Error as error:
            if inputs.keys() == given.keys():
                raise
            made = "; ".join(f'"{n}" {describe(a)}' for n, a in inputs.items() if n not in given)
            raise Error(
                f"{error} These inputs were made up: {made}. "
                "If they do not suit the model, give --axis, --shape or --input."
            ) from error

    outputs: dict[str, Report] = {}
    times = []
    for threads in settings.threads:
        rounds = []
        for _ in range(settings.rounds):
            ours, theirs = take_turn(SENNIT, threads), take_turn(PEER, threads)
            rounds.append((ours, theirs))
            for name, mine, other in zip(output_names, ours.outputs, theirs.outputs, strict=True):
                found = distance(as_list(mine), as_list(other), settings.tolerance)
                # Every round is checked, and the first that disagrees is the one to report.
                if name not in outputs or (outputs[name]["agrees"] and not found.agrees):
                    outputs[name] = {"name": name, "type": describe(as_list(mine)), **asdict(found)}
            ours.outputs.clear()
            theirs.outputs.clear()
        times.append(summarise_times(threads, rounds))

    import onnxruntime

    return {
        "model": str(settings.model),
        "version": __version__,
        "peer_version": onnxruntime.__version__,
        "cpu": cpu_name(),
        "instruction_set": instruction_set(),
        "inputs": [
            {"name": name, "type": describe(arrays), "is_made_up": name not in given}
            for name, arrays in inputs.items()
        ],
        "outputs": list(outputs.values()),
        "times": times,
    }


def as_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_milliseconds(time: float) -> str:
    return f"{time:.0f} ms" if time >= 100 else f"{time:.3g} ms"


def as_text(report: Report) -> str:
    heading = (
        f"Sennit {report['version']} ({report['instruction_set']}) and "
        f"ONNX Runtime {report['peer_version']} on {report['cpu']}"
    )
    inputs = [["Input", "Type", "Values"]]
    for one in report["inputs"]:
        inputs.append([one["name"], one["type"], "made up" if one["is_made_up"] else "from a file"])

    outputs = [["Output", "Type", "Relative error", "Largest difference", "Against ONNX Runtime"]]
    for one in report["outputs"]:
        errors = (one["relative_error"], one["largest_difference"])
        verdict = "agrees" if one["agrees"] else "DIFFERS"
        outputs.append(
            [
                one["name"],
                one["type"],
                *("-" if error is None else f"{error:.1e}" for error in errors),
                f"{verdict}: {one['remark']}" if one["remark"] else verdict,
            ]
        )

    times = [["Threads", SENNIT, PEER, "Speed-up (range)", "Load and first run, of each"]]
    for one in report["times"]:
        first_results = (one["first_result_ms"], one["peer_first_result_ms"])
        times.append(
            [
                str(one["threads"]),
                as_milliseconds(one["median_ms"]),
                as_milliseconds(one["peer_median_ms"]),
                f"{one['speedup']:.2f} ({min(one['speedups']):.2f} to {max(one['speedups']):.2f})",
                ", ".join(map(as_milliseconds, first_results)),
            ]
        )
    return "\n\n".join([heading, *map(as_table, (inputs, outputs, times))])
