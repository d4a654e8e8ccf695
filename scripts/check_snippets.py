"""Builds and runs each C++ block of the README, CONTRIBUTING.md and the docs.

Each block is a whole program, which must exit with 0. It runs in a folder of its own, with a copy
of examples/data. A block also fails if it shows code that never runs: an empty `main`, a function
or a type that nothing uses, or C++ that is marked as something else. gcov tells which functions
ran, so the compiler must be GCC.

Usage: check_snippets.py KERNELS [FLAGS LIBRARY...]
Blocks marked `cuda` run in the emulator, if its file of flags and its libraries are given.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\S*)[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
CPP_LANGUAGES = {"cpp", "cuda"}
# These marks tell nothing of a block's language, or name C++ in a way that is not run.
VAGUE_LANGUAGES = {"", "text", "txt", "c", "cc", "c++", "cxx", "cu", "hpp"}

COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
STATEMENT = re.compile(r"[)}]; *$|^#include\b", re.MULTILINE)
EMPTY_MAIN = re.compile(r"\bint main\([^)]*\)\s*\{\s*(return 0;\s*)?\}")
TYPE = re.compile(r"^(?:struct|class) (\w+)[^;{]*\{", re.MULTILINE)
FUNCTION = re.compile(r"^[\w\[][^(=;{\n]* (\w+)\([^;{]*\{", re.MULTILINE)

FLAGS = ["-std=c++20", "-O0", "-fopenmp", "-Wall", "-Wextra", "-Werror", "-DSENNIT_PRECOMPILED"]
COVERAGE = ["--coverage", "-fprofile-update=atomic", r"-fprofile-filter-files=snippet\.cpp$"]

# The check must refuse each of these (language, source) with a reason that has the given words.
PLANTED = [
    ("cpp", "int f() { return 1; }\nint main() {\n  // to do\n}\n", "main is empty"),
    ("cpp", "inline int f() { return 1; }\nint main() { return 1 - 1; }\n", "nothing uses f"),
    ("cpp", "struct S {};\nint main() { return 1 - 1; }\n", "nothing uses S"),
    ("cpp", "int f() { return 1; }\nint main(int n, char**) { return n > 1 && f(); }\n", "line 1"),
    ("cpp", "int main() { return 1; }\n", "exits with 1"),
    ("text", "model.run(context, inputs);\n", "mark it"),
]


class Block(NamedTuple):
    name: str
    language: str
    source: str


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text()
    blocks = []
    for match in BLOCK.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        blocks.append(Block(f"{page.name}:{line}", match[1], textwrap.dedent(match[2])))
    return blocks


def is_cpp(block: Block) -> bool:
    if block.language in VAGUE_LANGUAGES:
        return bool(STATEMENT.search(COMMENT.sub("", block.source)))
    return block.language in CPP_LANGUAGES


def fault_in_text(block: Block) -> str | None:
    """The compiler emits no inline function or template that is unused, so gcov misses those."""
    if block.language not in CPP_LANGUAGES:
        return "this is C++, so make it a whole program and mark it cpp"
    code = COMMENT.sub("", block.source)
    if EMPTY_MAIN.search(code):
        return "main is empty"
    for name in TYPE.findall(code) + FUNCTION.findall(code):
        if name != "main" and len(re.findall(rf"\b{name}\b", code)) == 1:
            return f"nothing uses {name}"
    return None


def lines_of_idle_functions(folder: str) -> list[int]:
    """A template counts as run if any of its instances ran."""
    (counts,) = Path(folder).glob("*.gcda")
    gcov = ["gcov", "--json-format", "--stdout", counts.name]
    report = json.loads(subprocess.check_output(gcov, cwd=folder))
    (file,) = (file for file in report["files"] if file["file"] == "snippet.cpp")
    defined, ran = set(), set()
    for function in file["functions"]:
        place = (function["start_line"], function["start_column"])
        defined.add(place)
        if function["execution_count"] > 0:
            ran.add(place)
    return sorted({line for line, _ in defined - ran})


def fault_in_run(source: str, arguments: list[str]) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "examples/data", Path(folder, "examples/data"))
        Path(folder, "snippet.cpp").write_text(source)
        compiler = os.environ.get("CXX", "g++")
        build = [compiler, *FLAGS, *COVERAGE, "snippet.cpp", *arguments, f"-I{ROOT}/include"]
        if subprocess.run([*build, "-o", "snippet"], cwd=folder, check=False).returncode != 0:
            return "it does not compile"
        status = subprocess.run(["./snippet"], cwd=folder, check=False).returncode
        if status != 0:
            return f"it exits with {status}"
        idle = lines_of_idle_functions(folder)
        return "; ".join(f"the function on its line {line} never runs" for line in idle) or None


def verdict_on(block: Block, arguments: dict[str, list[str]]) -> str:
    """`arguments` has the compiler's further arguments for each language that can run here."""
    fault = fault_in_text(block)
    if not fault:
        if block.language not in arguments:
            return "skipped"
        fault = fault_in_run(block.source, arguments[block.language])
    return f"FAILED: {fault}" if fault else "ok"


def check_planted_faults() -> None:
    for language, source, words in PLANTED:
        block = Block("planted", language, source)
        if not is_cpp(block) or words not in verdict_on(block, {"cpp": []}):
            sys.exit(f"The check did not say '{words}' of this block:\n{source}")


def main() -> int:
    kernels, *emulator = (str(Path(name).resolve()) for name in sys.argv[1:])
    arguments = {"cpp": [kernels]}
    if emulator:
        arguments["cuda"] = ["-DSENNIT_PRECOMPILED_CUDA", f"@{emulator[0]}", *emulator[1:], kernels]
    check_planted_faults()

    def judge(block: Block) -> str:
        verdict = verdict_on(block, arguments)
        print(f"{block.name}: {verdict}", flush=True)
        return verdict

    blocks = [block for page in PAGES for block in blocks_of(page) if is_cpp(block)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = set(pool.map(judge, blocks))
    return 0 if "ok" in verdicts and verdicts <= {"ok", "skipped"} else 1


if __name__ == "__main__":
    sys.exit(main())
