"""The parts that time something. Each runs one process at a time."""

import json
import os
import re
from pathlib import Path
from typing import Any

from . import machine
from .checks import require_pass
from .jobs import Job, Result, State, run_job
from .report import table
from .session import NotRunError, Session
from .videos import write_videos

EPOCHS = (4, 6, 9, 14, 20, 30)
ACCURACY = 0.9


def benchmarks(session: Session) -> None:
    """The program gets past a crash or a hang by itself, and shares out its time."""
    programs = session.programs.of("benchmarks")
    for index, program in enumerate(programs):
        seconds = session.seconds_left() / (len(programs) - index)
        # The last case that it starts may still take its whole patience.
        patience = max(min(25, session.patience, seconds / 4), 0.01)
        options = ["--seconds", f"{max(seconds - patience - 5, patience):.2f}"]
        options += ["--patience", f"{patience:.2f}"]
        if session.programs.emulated:
            options += ["--tiny", "--rounds", "1"]

        def show(output: str, before: str = session.part.tables) -> None:
            session.show(before + output)

        job = Job(program.name, [program, *options], float("inf"))
        result = run_job(job, session.deadline, show)
        show(result.output)
        require_pass(result)
        if failures := re.findall(r"^- \*\*Failed:\*\* (.*)", result.output, re.M):
            result.state = State.FAILED
            result.reason = "; ".join(failures[:5] + ["and more"] * (len(failures) > 5))
        elif result.state is State.PASSED and (gaps := result.output.count("| not reached |")):
            result.state, result.reason = State.UNFINISHED, f"{gaps} rows were not reached in time"
        session.record(result)


def _json_of(result: Result) -> Any:
    """What a job that passed has printed, or None."""
    if result.state is not State.PASSED:
        return None
    try:
        return json.loads(result.output)
    except ValueError:
        result.state, result.reason = State.FAILED, "it printed no JSON"
        return None


def _videos(session: Session) -> tuple[str, list[str | Path]]:
    """The data's name, and the arguments that train on them."""
    folder = session.work / "videos"
    if session.programs.emulated:
        write_videos(folder, videos=10, frames=32, features=8, classes=2)
        return "tiny synthetic videos", ["--data", folder, "--hidden", "16", "--batch", "3"]
    real = Path(os.environ.get("SENNIT_DATA") or "data") / "video/50salads"
    if real.is_dir():
        return "50 Salads", ["--data", real]
    write_videos(folder, videos=40, frames=500, features=128, classes=18)
    return "synthetic videos", ["--data", folder]


def _train(session: Session, form: str, command: list[str | Path]) -> list[str]:
    """Trains anew with more epochs until the target is reached, and gives the table's row."""
    row = [form, "", ""]
    for epochs in EPOCHS:
        options = ["--epochs", str(epochs), "--json", "--out", str(session.work / "run")]
        job = Job(f"{form}, {epochs} epochs", [*command, *options], 10 + epochs)
        result = run_job(job, session.deadline)
        figures = _json_of(result)
        reached = bool(figures) and figures["validation_accuracy"] >= ACCURACY
        if figures:
            each = figures["seconds_per_epoch"]
            row = [form, f"{each:.3g}", f"{each * epochs:.3g}" if reached else "not reached"]
            if not reached and epochs == EPOCHS[-1]:
                result.state, result.reason = State.FAILED, f"it stays below {ACCURACY:.0%}"
        session.record(result)
        if reached or not figures:
            break
    return row


def neurons(session: Session) -> None:
    name, data = _videos(session)
    forms = (
        ("The GPU alone", "video", "--device cuda"),
        ("The GPU as the server", "server", "--form server --device cuda"),
        ("A cluster of CPU threads", "cluster", "--form cluster"),
    )
    columns = ("Form", "Seconds an epoch", f"Seconds to {ACCURACY:.0%}")
    rows = []
    for form, kind, options in forms:
        rows.append(_train(session, form, [*session.programs.of(kind), *options.split(), *data]))
        session.show(f"### Neuron-parallel D-LSTM, on {name}\n\n{table(columns, rows)}")


def cores(session: Session) -> None:
    """Times the CPU's executors, beside what their simulation says of as many cores."""
    counts = [count for count in (16, 8, 4, 2) if count <= machine.cores()]
    networks = ["googlenet-64", "inception_v3-107", "googlenet-224"]
    if session.programs.emulated:
        counts, networks = [2], networks[:1]
    elif machine.cores() <= 2:
        raise NotRunError("it needs more than 2 cores")
    measured = ("ms", "vs 1 thread", "vs Sequential", "vs Greedy", "Pipelined vs 1 thread")
    simulated = ("ms", "vs Sequential")
    columns = ["Network", "Threads", *measured, *(f"{name}, simulated" for name in simulated)]
    rows = []
    for network in networks:
        for count in counts:
            options = f"--network {network} --threads {count} --replay {count} --rounds 3 --json"
            command = [*session.programs.of("executors"), *options.split()]
            job = Job(f"{network} on {count} threads", list(map(str, command)), 30)
            result = run_job(job, session.deadline)
            if tables := _json_of(result):
                real, replayed = (models[network] for models in tables.values())
                figures = [real[key] for key in measured] + [replayed[key] for key in simulated]
                rows.append([network, str(count), *(f"{figure:.2f}" for figure in figures)])
                title = f"BranchParallel on this machine's CPU, which has {machine.cores()} cores"
                session.show(f"### {title}\n\n{table(columns, rows)}")
            session.record(result)
