"""Tests the logic of scripts/gpu-check on stand-ins for its programs and for NVIDIA's tools."""

import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
sys.path.insert(0, str(SCRIPTS))
from gpu_check import programs  # noqa: E402

# As Catch2 does, it ends a list with the number of cases, and ends with 0 if no case has the name.
TESTS = r"""
case "$*" in
  '[alone]'*) printf "$HIDDEN"; exit 0 ;;
  first | hidden) ;;
  *--list-test-names-only) printf "$CASES"; exit 3 ;;
  'plain\, with \[marks\]') echo "path: persistent"; echo "path: persistent" ;;
  last) [ -z "$SENNIT_SAY_PATHS" ] || echo "path: stepwise" ;;
  hangs) echo $$ >"$HOME/hung"; exec sleep 60 ;;
  crashes) kill -SEGV $$ ;;
  wrong) echo "1 == 2"; exit 1 ;;
  *) echo "No tests ran"; exit 0 ;;
esac
echo "All tests passed"
"""
TRAINING = """echo '{"seconds_per_epoch": 0.5, "validation_accuracy": '$ACCURACY'}'"""
STAND_INS = {
    "tests": TESTS,
    "examples": "true",
    "benchmarks": 'echo "| first row |"; eval "$BENCHMARK"',
    "video": TRAINING,
    "server": TRAINING,
    "cluster": TRAINING,
    "nvidia-smi": 'echo "Card, 580.1, $CAPABILITY, Default, 80000"',
    "compute-sanitizer": 'eval "$SANITIZER"',
}
SOUND = r"plain, with [marks]\nlast\n"


class GpuCheck(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.work = Path(folder.name)
        cls.report = cls.work / "out/report.md"
        for name, text in STAND_INS.items():
            (cls.work / name).write_text(f"#!/bin/sh\n{text}\n")
            (cls.work / name).chmod(0o755)
        files = {
            place: cls.work / kind
            for kind, places in programs.FOR_A_GPU.items()
            for place in places
            if kind in STAND_INS
        }
        programs.pack(files, ["90"], cls.work)

    def start(self, arguments, **variables):
        self.report.unlink(missing_ok=True)
        usual = {"CASES": SOUND, "CAPABILITY": "9.0", "ACCURACY": "0.95", "HOME": str(self.work)}
        usual |= {"PATH": f"{self.work}:{os.environ['PATH']}", "SENNIT_DATA": str(self.work)}
        command = [SCRIPTS / "gpu-check", "--binaries", self.work, "--out", self.report]
        return subprocess.Popen(
            [*command, *arguments.split()],
            env={**os.environ, **usual, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def expect(self, status, arguments, texts, **variables):
        """The texts are in the report, or in the output if there is no report."""
        with self.start(arguments, **variables) as process:
            output = process.communicate(timeout=60)[0]
        self.assertEqual(process.returncode, status, output)
        for text in texts:
            self.assertIn(text, self.report.read_text() if self.report.exists() else output)

    def test_sound_programs_pass_without_data_and_with_a_sanitizer_that_refuses(self):
        self.expect(
            0,
            "tests examples benchmarks memcheck neurons",
            [
                "| tests | 3 passed |",
                "| hidden | passed |",
                "| persistent (2) |",
                "| stepwise (1) |",
                "| examples | 2 passed |",
                "| first row |",
                "| memcheck | 2 not run (compute-sanitizer: Device not supported) |",
                "on synthetic videos",
                "| The GPU alone | 0.5 | 2 |",
            ],
            HIDDEN=r"hidden\n",
            SANITIZER="echo '========= Error: Device not supported. See the manual'; exit 1",
        )

    def test_each_fault_is_named_and_hides_no_other_result(self):
        texts = ["hangs: **hung", "crashes: **crashed", "wrong: **failed", "    1 == 2"]
        texts += ["unknown: **failed (no case ran)", "| last | passed |", "| first row |"]
        cases = r"hangs\ncrashes\nwrong\nunknown\nlast\n"
        self.expect(1, "--patience 1.5 tests benchmarks", texts, CASES=cases)

    def test_no_case_at_all_is_a_failure(self):
        self.expect(1, "tests", ["listing the cases of gpu_tests: **failed"], CASES="")

    def test_a_finding_fails_even_if_the_time_ends_first(self):
        finding = "echo '========= Invalid __global__ write'; sleep 60"
        self.expect(1, "--seconds 2 memcheck", ["a finding, before"], SANITIZER=finding)
        self.expect(0, "--seconds 0.3 memcheck", [" unfinished |"], SANITIZER="sleep 60")

    def test_a_benchmark_that_overruns_fails_and_keeps_its_rows(self):
        texts = ["gpu: **failed (out of time)", "\n| first row |"]
        self.expect(1, "--seconds 1 benchmarks", texts, BENCHMARK="sleep 60")

    def test_a_training_that_does_not_learn_fails(self):
        self.expect(1, "neurons", ["it stays below 90%"], ACCURACY="0.5")

    def test_a_kill_loses_no_result_and_leaves_no_process(self):
        hung = self.work / "hung"
        hung.unlink(missing_ok=True)
        # Cases start in the order of their names, so even one core ends "first" before it hangs.
        with self.start("tests benchmarks", CASES=r"first\nhangs\n") as process:
            while not (
                hung.exists() and hung.read_text() and "| first |" in self.report.read_text()
            ):
                self.assertIsNone(process.poll())
                time.sleep(0.02)
            process.terminate()
            process.communicate(timeout=60)
        self.assertEqual(process.returncode, 143)
        self.assertIn("| tests | **under way**, 1 passed |", self.report.read_text())
        self.assertIn("| benchmarks | **not reached** |", self.report.read_text())
        self.assertRaises(ProcessLookupError, os.kill, int(hung.read_text()), 0)

    def test_bad_input_is_refused_by_name(self):
        self.expect(2, "nonsense", ["there is no part nonsense"])
        self.expect(2, "--seconds nan", ["invalid seconds value"])
        self.expect(1, f"--out {self.work}", ["must name an ordinary file"])
        self.expect(1, "", ["run --build with CUDAARCHS=80"], CAPABILITY="8.0")
        self.expect(1, "--rebuild conv tests", ["makes no program for the part tests"])
        damaged = self.work / "damaged"
        damaged.mkdir()
        (damaged / programs.ARCHIVE).write_bytes((self.work / programs.ARCHIVE).read_bytes()[:200])
        self.expect(1, f"--binaries {damaged}", ["cannot be used"])


if __name__ == "__main__":
    unittest.main()
