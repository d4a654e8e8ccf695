"""Trains over TCP on loopback while workers and the server are killed and started again.

It prints the accuracy beside that of a run that is left alone. Steps are padded to 5 ms.
"""

import argparse
import json
import os
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKERS = 4
SERVER = -1


class Cluster:
    def __init__(self, command: list[str], out: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.command = [*command, "--processes", str(WORKERS), "--port", str(port), "--json"]
        self.checkpoint = out / "checkpoint.safetensors"
        self.environment = os.environ | {"SENNIT_TOKEN": secrets.token_hex(16)}
        self.processes = {number: self.start(number) for number in range(SERVER, WORKERS)}

    def start(self, number: int) -> "subprocess.Popen[bytes]":
        role = ["--role", "worker", "--process", str(number)]
        if number == SERVER:
            role = ["--role", "server", "--quorum", "1", "--out", str(self.checkpoint.parent)]
            role += ["--resume"] if self.checkpoint.exists() else []
        return subprocess.Popen(
            self.command + role,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def kill_and_restart(self, number: int) -> None:
        if self.processes[SERVER].poll() is not None:
            sys.exit("The run has ended before the last kill.")
        self.processes[number].kill()
        self.processes[number].wait()
        self.processes[number] = self.start(number)


def run(command: list[str], kills: list[int], chance: random.Random) -> dict[str, float]:
    """Adds the most seconds of training that a kill of the server has cost."""
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(command, Path(folder))
        try:
            lost = saved_before = 0.0
            for victim in kills:
                time.sleep(chance.uniform(0.1, 0.5))
                while victim == SERVER and modified(cluster.checkpoint) == saved_before:
                    time.sleep(chance.uniform(0, 1))  # until this server has trained
                cluster.kill_and_restart(victim)
                if victim == SERVER:
                    saved_before = modified(cluster.checkpoint)
                    lost = max(lost, time.time() - saved_before)
            report: dict[str, float] = json.loads(cluster.processes[SERVER].communicate()[0])
        finally:
            for process in cluster.processes.values():
                process.kill()
    return report | {"lost": lost}


def modified(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    examples = Path(__file__).parent / "../../build/release/examples"
    parser.add_argument("--examples", type=Path, default=examples)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    print("| Seed | Kills | Epochs | Accuracy | Most seconds lost, of 1 between checkpoints |")
    print("|--:|--:|--:|--:|--:|")
    for seed in range(given.seeds):
        chance = random.Random(seed)
        kills = [chance.randrange(WORKERS) for _ in range(50)] + [SERVER] * 5
        chance.shuffle(kills)
        command = [str(given.examples / "train_distributed"), "--seed", str(seed), "--epochs", "4"]
        command += ["--slowdown", "1,1,2,4", "--checkpoint-seconds", "1"]
        for some in ([], kills):
            report = run(command, some, chance)
            figures = f"{report['epochs']} | {report['accuracy']:.4f} | {report['lost']:.2f}"
            print(f"| {seed} | {len(some)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
