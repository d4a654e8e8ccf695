"""Trains the CNN or the neuron-parallel D-LSTM on Spark.

Each task writes its partition of the data to a folder, and starts a native worker on it. The
workers then talk over TCP, so no gradient passes through Python. A task that is lost is started
again. All arguments that are not listed here go to the workers.

    spark-submit --master 'local[4]' examples/spark/train.py cnn --data DIR --out DIR --epochs 3
"""

import argparse
import collections
import csv
import ctypes
import functools
import os
import queue
import secrets
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import partitions
from cluster import count_slots
from partitions import Images, Record, Videos
from pyspark import InheritableThread, SparkConf, SparkContext, TaskContext

LOST = -1  # the status of a task whose executor has gone; a signal's is negative too


class Outcome(NamedTuple):
    name: str
    status: int
    report: str = ""
    last_lines: str = ""

    def __str__(self) -> str:
        return f"{self.name} ended with {self.status}: {self.last_lines}"


def end_with_parent() -> None:
    """Spark kills a cancelled task's Python, which must not leave its worker behind."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


@dataclass
class Launch:
    """What every process of a run is started with."""

    data: Images | Videos
    command: list[str]
    token: str
    timeout: float
    driver: str  # an address of the driver's host, or loopback

    def run(
        self,
        name: str,
        records: list[Record],
        arguments: list[str],
        on_port: Callable[[str], object] = lambda _: None,
        log: Callable[[str], object] = lambda line: sys.stderr.write(line),
    ) -> Outcome:
        """Runs one process on a partition, and tells `on_port` if it starts to listen."""
        last_lines = collections.deque[str](maxlen=5)
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as report:
            for part in {record.part for record in records}:
                self.data.write(part, [r for r in records if r.part == part], Path(folder))
            process = subprocess.Popen(
                [*self.command, "--data", folder, *arguments],
                env=os.environ | {"SENNIT_TOKEN": self.token},
                stdout=report,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=end_with_parent,
            )
            try:
                for line in process.stderr or ():
                    last_lines.append(line)
                    log(line)
                    if line.startswith("Listening on port"):
                        on_port(line.split()[-1])
                status = process.wait()
            finally:
                process.kill()
            report.seek(0)
            return Outcome(name, status, report.read(), "".join(last_lines))

    def run_worker(self, port: str, number: int, records: list[Record]) -> Outcome:
        where = ["--host", self.driver, "--port", port, "--process", str(number)]
        return self.run(f"Process {number}", records, [*where, "--role", "worker"])

    def run_node(self, notice: Path, number: int, records: list[Record]) -> Outcome:
        """Process 0 writes its address to `notice`, and empties that file when it ends."""
        name = f"Process {number}"
        if TaskContext.get().attemptNumber() > 0:  # the other nodes have ended without it
            return Outcome(name, LOST)
        if number == 0:
            with socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.connect((self.driver, 9))  # sends nothing, but picks the interface
                host = probe.getsockname()[0]
            try:
                return self.run(
                    name,
                    records,
                    ["--host", host],
                    lambda port: notice.write_text(f"{host} {port}\n"),
                )
            finally:
                notice.write_text("\n")
        deadline = time.monotonic() + self.timeout
        while not (text := notice.read_text() if notice.exists() else "").endswith("\n"):
            if time.monotonic() > deadline:
                return Outcome(name, 1, last_lines=f"process 0 has not written {notice}.")
            time.sleep(0.05)
        if not text.strip():
            return Outcome(name, 1, last_lines="process 0 has ended.")
        host, port = text.split()
        return self.run(name, records, ["--host", host, "--port", port, "--process", str(number)])


class Run:
    """The driver's side. Each task is a job of its own, so that it can be replaced alone."""

    def __init__(self, spark: Any, launch: Launch, given: argparse.Namespace, tasks: int) -> None:
        self.spark, self.launch = spark, launch
        self.out: Path = given.out.resolve()
        self.restarts_left: int = given.restarts
        self.partitions: list[list[Record]] = [[] for _ in range(tasks)]
        for number, record in launch.data.records(tasks):
            self.partitions[number].append(record)
        self.ended: queue.Queue[tuple[int, Outcome]] = queue.Queue()
        self.threads: list[threading.Thread] = []
        self.earlier_checkpoint = self.checkpoint_time()

    def log(self, text: str) -> None:
        """Writes to the JVM's standard error, since spark-submit sends Python's to its output."""
        self.spark._jvm.System.err.print(text)

    def checkpoint_time(self) -> int:
        path = self.out / "checkpoint.safetensors"
        return path.stat().st_mtime_ns if path.exists() else 0

    def resumed(self) -> Launch:
        """A restart goes on from this run's checkpoint, and never from one that it found."""
        if "--resume" in self.launch.command or self.checkpoint_time() == self.earlier_checkpoint:
            return self.launch
        return replace(self.launch, command=[*self.launch.command, "--resume"])

    def start_task(self, number: int, body: Callable[[int, list[Record]], Outcome]) -> None:
        def task(records: list[Record]) -> Outcome:
            try:
                return body(number, records)
            except (OSError, ValueError) as error:  # such as a program that this host lacks
                return Outcome(f"Process {number}", 1, last_lines=str(error))

        def submit() -> None:
            try:
                own = self.spark.parallelize([self.partitions[number]], 1)
                [outcome] = own.map(task).collect()
            except Exception as error:  # Spark has given up on the task
                outcome = Outcome(f"Process {number}", LOST, last_lines=str(error)[:2000])
            self.ended.put((number, outcome))

        self.threads.append(InheritableThread(submit, daemon=True))
        self.threads[-1].start()

    def end_tasks(self, grace: float) -> None:
        """Waits for the tasks, and then cancels them. One that outlived Spark would be noisy."""
        start = time.monotonic()
        while any(map(threading.Thread.is_alive, self.threads)):
            if time.monotonic() - start > grace + 30:
                return
            if time.monotonic() - start >= grace:
                self.spark.cancelAllJobs()
            time.sleep(0.1)

    def allow_restart(self, outcome: Outcome) -> None:
        """A process that was killed is replaced. One that failed would only fail again."""
        self.restarts_left -= 1
        if outcome.status > 0 or self.restarts_left < 0:
            raise RuntimeError(outcome)
        self.log(f"{outcome.name} was lost, and is started again.\n")

    def train_cnn(self) -> str:
        """The server runs on the driver. It validates on a part of the first partition."""
        server = -1
        ports: queue.Queue[str] = queue.Queue()

        def serve(port: str) -> None:
            where = ["--role", "server", "--host", self.launch.driver, "--port", port]
            try:
                outcome = self.resumed().run(
                    "The server", self.partitions[0], where, ports.put, self.log
                )
            except (OSError, ValueError) as error:
                outcome = Outcome("The server", 1, last_lines=str(error))
            ports.put("")
            self.ended.put((server, outcome))

        port = ""
        idle = {server, *range(len(self.partitions))}
        while True:
            if server in idle:
                idle.remove(server)
                ports = queue.Queue()
                threading.Thread(target=serve, args=[port or "0"], daemon=True).start()
                port = ports.get() or port
                if port:
                    # Workers that were told that the run is over are needed again too.
                    while idle:
                        self.start_task(idle.pop(), functools.partial(self.launch.run_worker, port))
            number, outcome = self.ended.get()
            if outcome.status == 0 and number == server:
                return outcome.report
            if outcome.status != 0:
                self.allow_restart(outcome)
            if outcome.status == 0 or number == server:
                idle.add(number)
            else:
                self.start_task(number, functools.partial(self.launch.run_worker, port))

    def train_d_lstm(self) -> str:
        """Each node has units that no other has, so after a loss all go on from the checkpoint."""
        self.out.parent.mkdir(parents=True, exist_ok=True)
        while True:
            notice = self.out.with_name(f".{self.out.name}.{secrets.token_hex(8)}.address")
            try:
                for number in range(len(self.partitions)):
                    self.start_task(number, functools.partial(self.resumed().run_node, notice))
                outcomes = [one for _, one in sorted(self.ended.get() for _ in self.partitions)]
            finally:
                notice.unlink(missing_ok=True)
            failed = [one for one in outcomes if one.status != 0]
            if not failed:
                return outcomes[0].report
            if all(one.status > 0 for one in failed):
                raise RuntimeError("\n".join(map(str, failed)))
            self.allow_restart(min(failed, key=lambda one: one.status))


def train(given: argparse.Namespace, for_workers: list[str]) -> str:
    data: Images | Videos = Images(given.data) if given.model == "cnn" else Videos(given.data)
    # A speculative copy of a task would take its worker's place.
    settings = SparkConf().setAppName("sennit").set("spark.speculation", "false")
    with SparkContext(conf=settings, pyFiles=[partitions.__file__]) as spark:
        tasks = count_slots(spark, given.tasks, given.timeout)
        command = [str(given.examples.resolve() / data.program), "--out", str(given.out.resolve())]
        command += ["--partition", "--json", "--processes", str(tasks)]
        command += ["--timeout", str(given.timeout), *for_workers]
        driver = spark.getConf().get("spark.driver.host") if given.across_hosts else "127.0.0.1"
        launch = Launch(data, command, secrets.token_hex(16), given.timeout, driver)
        run = Run(spark, launch, given, tasks)
        report = ""
        try:
            report = run.train_cnn() if given.model == "cnn" else run.train_d_lstm()
        finally:
            run.end_tasks(5 if report else 0)
        return report


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("model", choices=["cnn", "d-lstm"])
    parser.add_argument("--data", type=Path, required=True, help="as for the native examples")
    parser.add_argument("--out", type=Path, required=True, help="a folder that all tasks can reach")
    parser.add_argument("--tasks", type=int, help="by default, as many as Spark runs at once")
    examples = Path(__file__).parent / "../../build/release/examples"
    parser.add_argument("--examples", type=Path, default=examples, help="the same on every host")
    parser.add_argument(
        "--across-hosts",
        action="store_true",
        help="listen at the hosts' addresses, not on loopback",
    )
    parser.add_argument("--timeout", type=float, default=300, help="seconds to wait for a task")
    parser.add_argument("--restarts", type=int, default=20, help="the most, of all tasks together")
    given, for_workers = parser.parse_known_args()
    if given.tasks is not None and given.tasks < 1:
        parser.error("--tasks must be at least 1")
    try:
        report = train(given, for_workers)
    except (OSError, ValueError, RuntimeError, csv.Error, struct.error) as error:
        sys.exit(f"train.py: {error}")
    try:
        with open(sys.stdout.fileno(), "w", closefd=False) as output:
            output.write(report)
    except OSError as error:
        sys.exit(f"train.py: cannot write to standard output: {error.strerror}.")


if __name__ == "__main__":
    main()
