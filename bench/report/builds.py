"""Prints a table of how long typical programs take to compile, and how large they are.

Usage: builds.py MODEL   The program that chooses its operators takes those of this ONNX file.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tables import Row, markdown

ROOT = Path(__file__).resolve().parents[2]
COMPILER = [os.environ.get("CXX", "g++"), "-std=c++20", "-fopenmp", f"-I{ROOT}/include", "-s"]
SMALL = ["-Os", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]


def build(title: str, source: Path, program: Path, *flags: str) -> Row:
    before = os.times()
    subprocess.run([*COMPILER, source, "-o", program, *flags], check=True)
    after = os.times()
    seconds = after.children_user + after.children_system
    seconds -= before.children_user + before.children_system
    megabytes = program.stat().st_size / 1e6
    return {"Program": title, "Seconds": f"{seconds:.0f}", "Stripped, MB": f"{megabytes:.2f}"}


def main(model: str) -> None:
    readme = re.search(r"```cpp\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    assert readme is not None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole, chosen, program = folder / "whole.cpp", folder / "chosen.cpp", folder / "program"
        emit = [str(ROOT / "build/release/examples/run_model"), model, "--emit-operators"]
        (folder / "operators.hpp").write_bytes(subprocess.check_output(emit))
        whole.write_text(readme[1])
        source = readme[1].replace("<sennit/model.hpp>", '"operators.hpp"')
        chosen.write_text(
            re.sub(r'model\{(".*")\}', r"model{chosen::operators(), chosen::read(\1)}", source)
        )
        library = ["-DSENNIT_PRECOMPILED", str(ROOT / "build/release/libsennit_precompiled.a")]
        rows = [
            build("One layer: `quickstart.cpp`", ROOT / "examples/quickstart.cpp", program, "-O2"),
            build("The README's program, with every operator and format", whole, program, "-O2"),
            build("The same with only ResNet-50's operators and ONNX", chosen, program, "-O2"),
            build("That choice at `-Os`, with `--gc-sections`", chosen, program, *SMALL),
            build("The README's program on `sennit::precompiled`", whole, program, "-O2", *library),
        ]
    print(markdown(rows))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
