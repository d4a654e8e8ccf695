"""Checks the structure of include/sennit, which docs/architecture.md describes.

- Each folder includes only those that FOLDERS lists for it, and what they may include.
- Only os/ includes the system's headers.
- plan/ and run/ name no operator.
- model_core.hpp brings in no operator and no format.

Usage: check_layering.py [FOLDER]   FOLDER stands in for include/sennit.
"""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

FOLDERS = {
    "os": [],
    "core": ["os"],
    "simd": ["core"],
    "io": ["core"],
    "schedule": ["core"],
    "gemm": ["simd"],
    "conv": ["gemm"],
    "rnn": ["conv"],
    "math": ["rnn"],
    "graph": ["core"],
    "formats": ["graph", "io"],
    "plan": ["graph"],
    "narrow": ["math"],
    "ops": ["plan", "narrow"],
    "run": ["plan"],
    "train": ["ops", "run", "formats"],
    "distributed": ["train", "schedule"],
    "partition": ["train", "schedule"],
    "cuda": ["train", "schedule"],
}
# A recurrent layer's weights may come in a TensorDict. No other kernel header includes io/.
EXCEPTIONS = {
    ("rnn/parameters.hpp", "io/tensor_dict.hpp"),
    ("rnn/state_dict.hpp", "io/tensor_dict.hpp"),
}
# Each folder inside cuda/ includes only itself and those before it.
CUDA_FOLDERS = ["core", "gemm", "conv", "rnn", "ops", "exec", "train"]
# The C headers that are not the system's: the compilers' intrinsics, and the libraries that we use.
# Any other name that ends in .h belongs in os/.
LIBRARY_HEADER = re.compile(
    r"(\w*intrin|arm_\w+|omp|mpi|openssl/\w+|cuda\w*|cublas\w*|library_types|thrust/.+)\.h"
)
NAMED_FILE = re.compile(r'#\s*(?:include|define SENNIT_KERNEL_TEXT)\s*([<"])(.+?)[>"]')
OPERATOR_NAME = re.compile(r'\bOperator\s+\w+\s*(?:\{|=[^;"]*?[({])\s*(?:\.name =\s*)?"([\w.]+)"')
LISTED_OPERATOR = re.compile(r"&ops::(\w+)")
# Comments and characters are matched too, so that a quotation mark in one opens no string.
COMMENT_OR_LITERAL = re.compile(r"""//.*|'(?:\\.|[^'\\\n])'|"((?:\\.|[^"\\\n])*)\"""")

# Each file's text, by its path below include/sennit.
Files = Mapping[str, str]


def folder_of(place: str) -> str:
    """Returns the top folder of a path, or "" for a public header."""
    return place.partition("/")[0] if "/" in place else ""


def reach(folder: str) -> set[str]:
    """Returns the folders that this one may include."""
    return {folder}.union(*(reach(other) for other in FOLDERS[folder]))


def in_cuda_order(includer: Sequence[str], included: Sequence[str]) -> bool:
    """Each argument holds the folder inside cuda/, or is empty for a public header."""
    if not includer or not included:
        return not includer
    return CUDA_FOLDERS.index(included[0]) <= CUDA_FOLDERS.index(includer[0])


def may_include(place: str, target: str) -> bool:
    folder, other = folder_of(place), folder_of(target)
    if not other:
        return not folder or Path(place).parent == Path("cuda")
    if not folder:
        return other != "cuda"
    if folder == other == "cuda":
        return in_cuda_order(place.split("/")[1:-1], target.split("/")[1:-1])
    return other in reach(folder) or (place, target) in EXCEPTIONS


def include_faults(place: str, text: str) -> Iterator[str]:
    folder = folder_of(place)
    if folder and folder not in FOLDERS:
        yield f"{place}: the folder {folder} has no place in FOLDERS"
        return
    for quote, name in NAMED_FILE.findall(text):
        if quote == '"' or ".." in name.split("/"):
            yield f"{place}: write {name} as <sennit/...>"
        elif name.endswith(".cuh") and not place.endswith(".cuh"):
            yield f"{place}: only a .cuh may include {name}"
        elif name.startswith("sennit/"):
            if not may_include(place, name.removeprefix("sennit/")):
                yield f"{place}: it must not include {name}"
        elif place.endswith(".inl"):
            yield f"{place}: kernel text must not include {name} inside a target region"
        elif name.endswith(".h") and folder != "os" and not LIBRARY_HEADER.fullmatch(name):
            yield f"{place}: only os/ may include the system's header {name}"


def operator_faults(files: Files) -> Iterator[str]:
    """Finds the strings in plan/ and run/ that are a built-in operator's name."""
    definitions = "".join(text for place, text in files.items() if folder_of(place) == "ops")
    names = set(OPERATOR_NAME.findall(definitions))
    found = {n.replace("sennit.", "Sennit").replace("com.microsoft.", "Microsoft") for n in names}
    for missed in sorted(set(LISTED_OPERATOR.findall(files["ops/all.hpp"])) - found):
        yield f"ops/all.hpp: OPERATOR_NAME finds no definition of {missed}"
    for place, text in files.items():
        if folder_of(place) in ("plan", "run"):
            for name in sorted(names.intersection(COMMENT_OR_LITERAL.findall(text))):
                yield f"{place}: it must not name the operator {name}"


def model_core_faults(files: Files) -> Iterator[str]:
    """Follows the includes of model_core.hpp, whose users choose their operators and formats."""
    seen = ["model_core.hpp"]
    for place in seen:
        for _, name in NAMED_FILE.findall(files[place]):
            target = name.removeprefix("sennit/")
            if folder_of(target) in ("ops", "formats"):
                yield f"{place}: model_core.hpp must not bring in {name}"
            elif target in files and target not in seen:
                seen.append(target)


def main() -> int:
    default = Path(__file__).parent.parent / "include" / "sennit"
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else default
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    files = {path.relative_to(root).as_posix(): path.read_text() for path in paths}
    found = [fault for place, text in files.items() for fault in include_faults(place, text)]
    found += [*operator_faults(files), *model_core_faults(files)]
    print("\n".join(found) or "The folders are in order.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
