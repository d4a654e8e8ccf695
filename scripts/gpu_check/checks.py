"""The parts that check results: the tests, the examples, and compute-sanitizer's tools."""

import re
import shutil
from collections import Counter
from pathlib import Path

from .jobs import Job, Result, State, run_job
from .report import table
from .session import NotRunError, Session

# What compute-sanitizer says of a device, such as a sandboxed one, that it cannot work on.
REFUSALS = (
    "Device not supported",
    "is not supported on this device",
    "unable to initialize its connection to the CUDA driver",
    "injection library failed to initialize",
    "No attachable process found",
)
REFUSAL = re.compile(rf"^=+ .*({'|'.join(REFUSALS)})", re.M)
FINDING = re.compile(r"^=+ (?:Invalid|Error:|Barrier error|Program hit)", re.M)


def require_pass(result: Result) -> None:
    """For a job that the check is no check without."""
    if result.state in (State.UNFINISHED, State.NOT_RUN):
        result.state = State.FAILED


def _list_cases(session: Session, program: Path, tags: list[str]) -> list[str]:
    """The first option is for Catch2 2, which exits with the number of cases."""
    for options in (["--list-test-names-only"], ["--list-tests", "--verbosity", "quiet"]):
        job = Job(f"listing the cases of {program.name}", [program, *tags, *options], 30)
        result = run_job(job, session.deadline)
        if "Unrecognised token" not in result.errors:
            break
    names = result.output.splitlines()
    ended = result.state in (State.PASSED, State.FAILED, State.NOT_RUN)
    if ended and (names or (tags and result.state is State.PASSED)):
        return names
    if not tags:
        result.state, result.reason = State.FAILED, result.reason or "it has none"
    session.record(result)
    return []


def _cases(session: Session, tags: list[str]) -> list[tuple[str, list[str | Path]]]:
    """Each test case's name, and the command that runs it alone."""
    return [
        (name, [program, re.sub(r'[\\,\[\]*~"]', r"\\\g<0>", name)])
        for program in session.programs.of("tests")
        for name in _list_cases(session, program, tags)
    ]


def _judge_case(result: Result) -> None:
    # Catch2 catches a signal, reports it and ends with a status, or passes it on.
    if result.state is State.FAILED and (crash := re.search(r"SIG[A-Z]+ - .*", result.output)):
        result.state, result.reason = State.CRASHED, crash[0]
    # Catch2 also ends with 0 if no case has the name.
    if result.state is State.PASSED and not re.search("All tests passed|1 passed", result.output):
        result.state, result.reason = State.FAILED, "no case ran"


def _paths(result: Result) -> str:
    counts = Counter(re.findall(r"^path: (.*)", f"{result.output}\n{result.errors}", re.M))
    return "<br>".join(f"{path} ({count})" for path, count in counts.items())


def tests(session: Session) -> None:
    rows: list[list[str]] = []

    def judge(result: Result) -> None:
        _judge_case(result)
        require_pass(result)
        rows.append([result.job.name, result.describe(), f"{result.seconds:.1f}", _paths(result)])
        columns = ("Case", "Result", "Seconds", "Paths taken (how often)")
        session.part.appendix = "### The tests\n\n" + table(columns, rows)

    environment = {"SENNIT_SAY_PATHS": "1", "OMP_NUM_THREADS": "2"}
    # The cases that leave the device unusable for the rest of their process are hidden.
    # Sorting mixes the kinds of case, so that one kernel that hangs cannot take all the time.
    cases = sorted(_cases(session, []) + _cases(session, ["[alone]"]), key=lambda case: case[0])
    jobs = [Job(*case, session.patience, environment) for case in cases]
    session.run_together(jobs, judge)


def examples(session: Session) -> None:
    programs = session.programs.of("examples")
    session.run_together([Job(one.name, [one], session.patience) for one in programs], require_pass)


def _judge_sanitized(result: Result) -> None:
    text = result.output + result.errors
    if refusal := REFUSAL.search(text):
        result.state, result.reason = State.NOT_RUN, f"compute-sanitizer: {refusal[1]}"
    elif result.state is State.UNFINISHED and FINDING.search(text):
        result.state, result.reason = State.FAILED, "a finding, before the time ended"
    else:
        _judge_case(result)


def sanitize(session: Session) -> None:
    """Runs the small cases under the tool that the part is named for.

    A tool slows a kernel down by an unknown factor, so a case that does not end is no failure here.
    """
    if session.programs.emulated:
        raise NotRunError("compute-sanitizer needs a GPU")
    if not shutil.which("compute-sanitizer"):
        raise NotRunError("there is no compute-sanitizer")
    # Some tests make calls that fail on purpose, and cuBLAS's kernels are not ours to check.
    tool = f"compute-sanitizer --tool {session.part.name} --error-exitcode 1"
    tool += " --report-api-errors no"
    # Under racecheck, cuBLAS's kernels for the H100 fault if the filter leaves them out.
    if session.part.name != "racecheck":
        tool += " --kernel-name kns=sennit"
    environment = {"SENNIT_TEST_EFFORT": "10", "OMP_NUM_THREADS": "2"}
    jobs = [
        Job(name, [*tool.split(), *command], float("inf"), environment)
        for name, command in _cases(session, ["[small]"])
    ]
    if not jobs and not session.part.results:
        raise NotRunError("these programs have no small case")
    session.run_together(jobs, _judge_sanitized)
