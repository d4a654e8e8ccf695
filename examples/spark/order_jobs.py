"""Submits jobs of mixed length to Spark, in FIFO and in FIFO-T order, and prints how they fared.

The order comes from the C++ policies, through schedule_jobs. A job is one task that sleeps.

    spark-submit --master 'local[2]' examples/spark/order_jobs.py
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from pyspark import SparkContext


class Job(NamedTuple):
    arrival: float
    duration: float
    estimate: float


def make_jobs(count: int, slots: int, seed: int) -> list[Job]:
    """One in four is long, and they come in a burst, three times as fast as they can be served."""
    source = random.Random(seed)
    durations = [2.0 if number % 4 == 0 else 0.1 for number in range(count)]
    source.shuffle(durations)
    gap = statistics.mean(durations) / slots / 3
    return [
        Job(number * gap, duration, duration * source.lognormvariate(0, 0.3))
        for number, duration in enumerate(durations)
    ]


def ask_policies(program: Path, jobs: list[Job], slots: int, weight: float) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        file.writelines(",".join(map(str, row)) + "\n" for row in [Job._fields, *jobs])
        file.flush()
        options = ["--servers", str(slots), "--weight", str(weight), "--json", "--list"]
        return json.loads(subprocess.check_output([str(program), file.name, *options]))


def submit(spark: Any, jobs: list[Job], order: list[int], slots: int) -> dict[str, Any]:
    start = time.monotonic()

    def run(job: Job) -> float:
        spark.parallelize([job.duration], 1).foreach(time.sleep)
        return time.monotonic() - start - job.arrival

    with ThreadPoolExecutor(slots) as pool:
        futures = []
        for number in order:
            time.sleep(max(0, start + jobs[number].arrival - time.monotonic()))
            futures.append(pool.submit(run, jobs[number]))
    times = [future.result() for future in futures]
    return {"mean_completion": statistics.mean(times), "longest": max(times), "order": order}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=32)
    parser.add_argument("--weight", type=float, default=1, help="FIFO-T's")
    parser.add_argument("--seed", type=int, default=0)
    examples = Path(__file__).parent / "../../build/release/examples"
    parser.add_argument("--examples", type=Path, default=examples)
    given = parser.parse_args()
    if given.jobs < 1:
        parser.error("--jobs must be at least 1")
    with SparkContext(appName="sennit") as spark:
        slots = spark.defaultParallelism
        jobs = make_jobs(given.jobs, slots, given.seed)
        plans = ask_policies(given.examples / "schedule_jobs", jobs, slots, given.weight)
        spark.parallelize([0.1] * slots, slots).foreach(time.sleep)  # starts the tasks' Pythons
        orders = {name: plans[name]["order"] for name in ("fifo", "fifo-t")}
        report = {name: submit(spark, jobs, orders[name], slots) for name in orders}
    try:
        with open(sys.stdout.fileno(), "w", closefd=False) as output:
            print(json.dumps(report), file=output)
    except OSError as error:
        sys.exit(f"order_jobs.py: cannot write to standard output: {error.strerror}.")


if __name__ == "__main__":
    main()
