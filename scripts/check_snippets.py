"""Builds and runs each C++ block of the README and the docs. Each is a whole program."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^```cpp\n(.*?)^```", re.MULTILINE | re.DOTALL)


def runs(source: str, kernels: Path) -> bool:
    flags = ["-std=c++20", "-O1", "-fopenmp", "-Wall", "-Wextra", "-Werror", "-DSENNIT_PRECOMPILED"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "snippet.cpp").write_text(source)
        build = [
            os.environ.get("CXX", "g++"),
            *flags,
            f"-I{ROOT}/include",
            "snippet.cpp",
            str(kernels),
        ]
        return all(
            subprocess.run(command, cwd=folder, check=False).returncode == 0
            for command in (build, ["./a.out"])
        )


def main() -> int:
    kernels = Path(sys.argv[1]).resolve()
    results = []
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for number, source in enumerate(BLOCK.findall(page.read_text()), 1):
            results.append(runs(source, kernels))
            print(f"{page.name}, block {number}: {'ok' if results[-1] else 'FAILED'}")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
