"""Runs the manual's shell blocks as they are written. Each must exit with 0.

They share one temporary folder, which has links into the repository and the files that they name.
The examples must be built in build/release.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from manual_files import write_files

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^ *```(?:sh|bash|shell|console)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)

# These pages' commands build, install, or need other machines. What they do is checked by the
# parts of scripts/check-all that are named here.
CHECKED_ELSEWHERE = {
    "cuda.md": "cuda_headers and cuda_architectures",
    "cuda-testing.md": "cuda_rehearsal",
    "distributed.md": "gcc, cluster and spark",
    "installing.md": "packages",
    "python.md": "python",
    "web.md": "wasm",
}
# The server runs until it is stopped. The part `browser` starts and stops it.
NEVER_ENDS = re.compile(r"^\S*/partition_server\b.*\n", re.MULTILINE)


def pages():
    """The page on exporting comes first, since it makes a model that another page uses."""
    return sorted((ROOT / "docs").glob("*.md"), key=lambda page: (page.stem != "exporting", page))


def passes(block, folder):
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "SENNIT_DATA": str(folder / "data"),
    }
    command = ["bash", "-euo", "pipefail", "-c", NEVER_ENDS.sub("", block)]
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900
    )
    if result.returncode != 0:
        print(block, result.stdout, result.stderr, sep="\n")
    return result.returncode == 0


def main(folder):
    for name in ("build", "examples", "scripts", "tests"):
        (folder / name).symlink_to(ROOT / name)
    write_files(folder)
    results = []
    for page in pages():
        if page.name in CHECKED_ELSEWHERE:
            print(f"{page.name}: left to {CHECKED_ELSEWHERE[page.name]}")
            continue
        model = folder / "model.onnx"
        model.unlink(missing_ok=True)
        model.symlink_to("text.onnx" if page.stem == "exporting" else "squeezenet.onnx")
        text = page.read_text()
        for match in BLOCK.finditer(text):
            results.append(passes(match[1], folder))
            line = text.count("\n", 0, match.start()) + 1
            print(f"{page.name}:{line}: {'ok' if results[-1] else 'FAILED'}", flush=True)
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
