"""Checks that each folder of include/sennit includes only itself and the folders before it."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

LAYERS = "core simd io schedule gemm conv rnn ops graph import exec train".split()
LAYERS += ["distributed", "partition", "cuda"]
# The folders inside cuda/ keep the same order among themselves.
CUDA_LAYERS = ["core", "gemm", "conv", "rnn", "ops", "exec", "train"]
NAMED_FILE = re.compile(r'#\s*(?:include|define SENNIT_KERNEL_TEXT)\s*([<"])(.+?)[>"]')


def in_order(includer: Sequence[str], included: Sequence[str]) -> bool:
    """Each is the folder inside cuda/, or empty for a front door."""
    if not includer or not included:
        return not includer
    return CUDA_LAYERS.index(included[0]) <= CUDA_LAYERS.index(includer[0])


def faults(root: Path) -> Iterator[str]:
    for path in sorted(p for p in root.rglob("*") if p.is_file()):
        place = path.relative_to(root)
        folder = place.parts[0] if len(place.parts) > 1 else None
        if folder is not None and folder not in LAYERS:
            yield f"{place}: the folder {folder} has no place in LAYERS"
            continue
        allowed = LAYERS[: LAYERS.index(folder) + 1] if folder else LAYERS
        for quote, name in NAMED_FILE.findall(path.read_text()):
            parts = name.split("/")
            if quote == '"' or ".." in parts:
                yield f"{place}: write {name} as <sennit/...>"
            elif name.endswith(".cuh") and path.suffix != ".cuh":
                yield f"{place}: only a .cuh may include {name}"
            elif parts[0] != "sennit":
                if path.suffix == ".inl":
                    yield f"{place}: kernel text must not include {name} inside a target region"
            elif len(parts) == 2 and folder is not None and place.parts[:-1] != ("cuda",):
                yield f"{place}: a folder must not include the front door {name}"
            elif len(parts) > 2 and parts[1] not in allowed:
                yield f"{place}: {folder} must not include {name}"
            elif parts[1] == "cuda" and not in_order(place.parts[1:-1], parts[2:-1]):
                yield f"{place}: {place.parent} must not include {name}"


def main() -> int:
    default = Path(__file__).parent.parent / "include" / "sennit"
    found = list(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else default))
    print("\n".join(found) or "The folders are in order.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
