"""Runs the distributed examples with other arguments, and prints a table for each study.

Workers are slowed by padding their steps to a deadline, and links by sleeping: both are emulated.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from studies import Runner

POLICIES = ("sync", "proportional", "async", "b-apu")
RATES = (0.025, 0.05, 0.1)
# The best of RATES for each, by the study `rates`.
TUNED = {"sync": 0.05, "proportional": 0.1, "async": 0.05, "b-apu": 0.05}
RACE = ["seconds_to_target", "samples_per_second"]


class Races(Runner):
    step_ms = 5.0

    def race(self, rows: list[str], columns: list[str]) -> None:
        timed = [f"{row} --step-ms {self.step_ms:g}" for row in rows]
        self.table("train_distributed", timed, columns)


def race(runner: Races, setting: str, columns: list[str]) -> None:
    runner.race([f"--policy {p} --learning-rate {TUNED[p]} {setting}" for p in POLICIES], columns)


def rates(runner: Races) -> None:
    tried = [f"--policy {name} --learning-rate {rate}" for name in POLICIES for rate in RATES]
    runner.race([f"{row} --stop-at-target" for row in tried], RACE)


def steady(runner: Races) -> None:
    race(runner, "", [*RACE, "accuracy", "largest_staleness"])


def against_async(runner: Races, condition: str) -> None:
    rows = [f"--policy {name} {condition} --stop-at-target" for name in ("async", "b-apu")]
    runner.race(rows, RACE)


def changing(runner: Races) -> None:
    against_async(runner, f"--rotate {100 * runner.step_ms / 1000:g}")


def stalls(runner: Races) -> None:
    against_async(runner, "--stalls 0.02")


def link(runner: Races) -> None:
    against_async(runner, f"--link {125 / runner.step_ms:g}")


def overlap(runner: Races) -> None:
    against_async(runner, f"--link {125 / runner.step_ms:g} --overlap")


def traffic(runner: Races) -> None:
    """No step is padded, since the bytes do not depend on the time."""
    rows = [f"--local-steps 1 --learning-rate 0.1 --epochs {epochs}" for epochs in (3, 6)]
    rows += [f"--local-steps 24 --epochs 6 --codec {codec}" for codec in ("int8", "top-k")]
    rows += ["--local-steps 32 --epochs 6 --codec top-k"]
    columns = ["megabytes_to_target", "megabytes", "accuracy"]
    runner.table("train_distributed", [f"--policy sync {row}" for row in rows], columns)


def equal(runner: Races) -> None:
    rows = [f"--policy {name} --slowdown 2,2,2,2 --epochs 0.5" for name in ("sync", "b-apu")]
    runner.race(rows, ["samples_per_second"])


def neurons(runner: Races) -> None:
    runner.prefix = ["mpirun", "-n", "2", "--allow-run-as-root", "--oversubscribe"]
    runner.prefix += ["--bind-to", "none", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    rows = [
        f"--cell {c} --form {form}" for form in ("cluster", "server") for c in ("d-lstm", "lstm")
    ]
    columns = ["seconds_per_epoch", "seconds_to_target", "megabytes_per_epoch", "accuracy"]
    runner.table("train_neuron_parallel", rows, columns)
    runner.prefix = []


def main() -> None:
    every = (rates, steady, changing, stalls, link, overlap, traffic, equal, neurons)
    studies = {one.__name__: one for one in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="+", choices=studies)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--step-ms",
        type=float,
        default=Races.step_ms,
        help="the fastest worker's deadline; the changes of speed and the link slow down with it",
    )
    examples = Path(__file__).parent / "../../build/release/examples"
    parser.add_argument("--examples", type=Path, default=examples)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runner = Races(given.examples, Path(folder), given.seeds)
        runner.average = statistics.median
        runner.step_ms = given.step_ms
        for name in given.study:
            studies[name](runner)


if __name__ == "__main__":
    main()
