"""One runtime's turn in a comparison: it loads the model and is timed, in a process of its own.

A runtime's idle threads may spin after a run. They end with the process, and so cannot slow the
other runtime's turn.
"""

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._core import Error, Model

SENNIT = "Sennit"
PEER = "ONNX Runtime"


@dataclass(frozen=True)
class Turn:
    runtime: str
    model: Path
    feed: dict[str, Any]
    threads: int
    seconds: float


@dataclass(frozen=True)
class Result:
    outputs: list[Any]  # of the last timed run, in the order of the model's distinct names
    first_result_ms: float  # to load, to plan and to run once
    median_ms: float


def take(turn: Turn) -> Result:
    """Takes the turn in a new process, and waits until that has ended."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "turn.pickle")
        file.write_bytes(pickle.dumps(turn))
        process = subprocess.run(
            [sys.executable, "-c", f"import {__name__}; {__name__}.serve()", file],
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # NumPy's own threads also spin
            capture_output=True,
            check=False,
        )
        if process.returncode != 0:
            last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Error(
                f"{turn.runtime}'s process ended with status {process.returncode}. {last_line}"
            )
        reply: Result | str = pickle.loads(file.read_bytes())
    if isinstance(reply, str):
        raise Error(f"{turn.runtime} cannot run the model: {reply}")
    return reply


def load_in_sennit(turn: Turn) -> tuple[float, Callable[[], list[Any]]]:
    """Returns the time at which loading began, and a function that runs the model."""
    start = time.perf_counter()
    model = Model(turn.model, threads=turn.threads)
    return start, lambda: list(model.run(**turn.feed).values())


def load_in_peer(turn: Turn) -> tuple[float, Callable[[], list[Any]]]:
    import onnxruntime

    start = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = turn.threads
    session = onnxruntime.InferenceSession(turn.model, options, ["CPUExecutionProvider"])
    names = list(dict.fromkeys(port.name for port in session.get_outputs()))
    return start, lambda: session.run(names, turn.feed)


def measure(turn: Turn) -> Result:
    start, run = load_in_sennit(turn) if turn.runtime == SENNIT else load_in_peer(turn)
    run()
    first_result = time.perf_counter() - start

    def time_runs(seconds: float, least_runs: int) -> tuple[float, list[Any]]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < least_runs or time.perf_counter() < end:
            before = time.perf_counter()
            outputs = run()
            times.append(time.perf_counter() - before)
        return statistics.median(times), outputs

    time_runs(turn.seconds / 4, 1)  # a warm-up, since ONNX Runtime plans its memory in a later run
    median, outputs = time_runs(turn.seconds, 3)
    return Result(outputs, 1e3 * first_result, 1e3 * median)


def serve() -> None:
    """Replaces the turn in the file that the command line names with its result or its error."""
    file = Path(sys.argv[1])
    turn = pickle.loads(file.read_bytes())
    reply: Result | str
    try:
        reply = measure(turn)
    except Exception as error:  # ONNX Runtime's errors have no other base class.
        reply = " ".join(str(error).split())
    file.write_bytes(pickle.dumps(reply))
