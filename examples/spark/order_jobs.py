"""Runs training jobs on one Spark cluster in FIFO-T's order, and under Spark's own FIFO and FAIR.

Each job is one task that runs a program. Under FIFO-T the driver holds a job back until a slot is
free, and takes the order from the C++ policy, which learns each kind's time from the jobs that
have ended. Without --file, the jobs are short and long runs of train_cnn.

    spark-submit --master 'local[2]' examples/spark/order_jobs.py
"""

import argparse
import json
import queue
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from cluster import count_slots
from pyspark import InheritableThread, SparkConf, SparkContext


class Job(NamedTuple):
    arrival: float
    kind: str
    command: list[str]


class FifoT:
    """The queue of `schedule_jobs --dispatch`."""

    def __init__(self, program: Path, weight: float) -> None:
        command = [str(program), "--dispatch", "--weight", str(weight)]
        pipe = subprocess.PIPE
        self.process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def tell(self, verb: str, **values: object) -> None:
        print(json.dumps({"do": verb, **values}), file=self.process.stdin, flush=True)

    def next(self) -> int | None:
        self.tell("next")
        number: int | None = json.loads(self.process.stdout.readline())
        return number


def run_task(command: list[str]) -> tuple[float, float, str]:
    """Returns the task's start by the clock, its seconds, and its error. {out} is a new folder."""
    start = time.time()
    with tempfile.TemporaryDirectory() as folder:
        words = [word.replace("{out}", folder) for word in command]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    error = f"status {done.returncode}: {done.stderr[-500:]}" if done.returncode else ""
    return start, time.time() - start, error


def run_job(spark: Any, job: Job, pool: int = 0) -> tuple[float, float, str]:
    spark.setLocalProperty("spark.scheduler.pool", str(pool))  # FAIR shares among pools
    try:
        result: tuple[float, float, str] = spark.parallelize([job.command], 1).map(run_task).first()
    except Exception as error:  # Spark has given up on it, and the other jobs go on
        return time.time(), 0, str(error)[:500]
    return result


def serve(spark: Any, jobs: list[Job], slots: int, order: FifoT | None) -> dict[str, Any]:
    """Without an `order`, each job goes to Spark when it arrives."""
    ended: queue.Queue[tuple[int, float, float, str]] = queue.Queue()
    coming = sorted(range(len(jobs)), key=lambda number: jobs[number].arrival, reverse=True)
    starts: dict[int, float] = {}
    completions: list[float] = []
    failures: dict[int, str] = {}
    running = 0
    zero = time.monotonic()

    def submit(number: int) -> None:
        InheritableThread(
            lambda: ended.put((number, *run_job(spark, jobs[number], number)))
        ).start()

    while len(completions) < len(jobs):
        while coming and jobs[coming[-1]].arrival <= time.monotonic() - zero:
            number = coming.pop()
            if order:
                order.tell(
                    "submit", id=number, kind=jobs[number].kind, arrival=jobs[number].arrival
                )
            else:
                submit(number)
        while order and running < slots and (chosen := order.next()) is not None:
            running += 1
            submit(chosen)
        try:
            patience = (
                max(zero + jobs[coming[-1]].arrival - time.monotonic(), 0) if coming else None
            )
            number, start, seconds, error = ended.get(timeout=patience)
        except queue.Empty:
            continue
        running -= 1
        starts[number] = start
        completions.append(time.monotonic() - zero - jobs[number].arrival)
        if error:
            failures[number] = error
        elif order:
            order.tell("observe", kind=jobs[number].kind, seconds=seconds)
    return {
        "mean_completion": statistics.mean(completions),
        "longest": max(completions),
        "order": sorted(starts, key=lambda number: starts[number]),
        "failures": failures,
    }


def make_jobs(spark: Any, given: argparse.Namespace, slots: int, order: FifoT) -> list[Job]:
    """One in four is long, and they come in a burst, three times as fast as they can be served.

    One earlier job of each kind gives the rate of the arrivals, and FIFO-T its first estimates.
    """
    program = [str(given.examples.resolve() / "train_cnn"), "--threads", "1", "--out", "{out}"]
    commands = {
        kind: [*program, "--items", "512", "--epochs", str(epochs)]
        for kind, epochs in {"short": 1, "long": 40}.items()
    }
    seconds = {}
    for kind, command in commands.items():
        _, seconds[kind], error = run_job(spark, Job(0, kind, command))
        if error:
            raise ValueError(f"train_cnn has failed with {error}")
        order.tell("observe", kind=kind, seconds=seconds[kind])
    kinds = ["long" if number % 4 == 0 else "short" for number in range(given.jobs)]
    random.Random(given.seed).shuffle(kinds)
    gap = statistics.mean(seconds[kind] for kind in kinds) / slots / 3
    return [Job(number * gap, kind, commands[kind]) for number, kind in enumerate(kinds)]


def job_from(row: Any, place: str) -> Job:
    """Returns the job in one entry of a file. Errors start with `place`."""
    if not isinstance(row, dict):
        raise ValueError(f"{place} is {json.dumps(row)}, but must be an object.")
    # A misspelt "arrival" would otherwise start the job at once.
    for key in row:
        if key not in Job._fields:
            raise ValueError(f'{place} has "{key}", but takes only kind, command and arrival.')

    def require(key: str, holds: object, wanted: str) -> None:
        if not holds:
            value = json.dumps(row[key]) if key in row else "missing"
            raise ValueError(f'{place}: "{key}" is {value}, but must be {wanted}.')

    arrival, kind, command = row.get("arrival", 0), row.get("kind"), row.get("command")
    is_time = type(arrival) in (int, float) and 0 <= arrival < 1e9
    require("arrival", is_time, "a number of seconds from 0 to 1e9")
    require("kind", type(kind) in (str, int) and kind != "", "a name")
    is_words = isinstance(command, list) and all(isinstance(word, str) for word in command)
    require("command", is_words and command, 'a list of words, as in ["train", "--epochs", "3"]')
    return Job(float(arrival), str(kind), row["command"])


def read_jobs(path: Path) -> list[Job]:
    try:
        rows = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(rows, list) or not rows:
        raise ValueError(f"{path} must be a JSON list of at least one job.")
    return [job_from(row, f"{path}: job {number}") for number, row in enumerate(rows)]


def compare(given: argparse.Namespace) -> dict[str, Any]:
    jobs = read_jobs(given.file) if given.file else []
    order = FifoT(given.examples / "schedule_jobs", given.weight)
    report = {}
    for name in given.orders or (["fifo-t"] if jobs else ["fifo", "fair", "fifo-t"]):
        mode = "FAIR" if name == "fair" else "FIFO"
        settings = SparkConf().setAppName("sennit").set("spark.scheduler.mode", mode)
        with SparkContext(conf=settings) as spark:
            slots = count_slots(spark, given.slots, 300)
            spark.parallelize([0.1] * slots, slots).foreach(time.sleep)  # starts the tasks' Pythons
            jobs = jobs or make_jobs(spark, given, slots, order)
            report[name] = serve(spark, jobs, slots, order if name == "fifo-t" else None)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--file", type=Path, help='your jobs: [{"kind": "a", "command": [...], "arrival": 0}, ...]'
    )
    parser.add_argument(
        "--orders",
        nargs="+",
        choices=["fifo", "fair", "fifo-t"],
        help="each runs all jobs; by default all three, but with --file only fifo-t",
    )
    parser.add_argument("--jobs", type=int, default=32, help="how many to make without --file")
    parser.add_argument("--slots", type=int, help="by default, as many as Spark runs at once")
    parser.add_argument("--weight", type=float, default=1, help="FIFO-T's")
    parser.add_argument("--seed", type=int, default=0)
    examples = Path(__file__).parent / "../../build/release/examples"
    parser.add_argument("--examples", type=Path, default=examples)
    given = parser.parse_args()
    if given.jobs < 1 or (given.slots is not None and given.slots < 1) or not given.weight >= 0:
        parser.error("--jobs and --slots must be at least 1, and --weight at least 0")
    try:
        report = compare(given)
    except (OSError, ValueError) as error:
        sys.exit(f"order_jobs.py: {error}")
    try:
        with open(sys.stdout.fileno(), "w", closefd=False) as output:
            print(json.dumps(report), file=output)
    except OSError as error:
        sys.exit(f"order_jobs.py: cannot write to standard output: {error.strerror}.")
    if any(run["failures"] for run in report.values()):
        sys.exit('order_jobs.py: some jobs have failed; see "failures".')


if __name__ == "__main__":
    main()
