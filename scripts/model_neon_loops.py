"""Models the NEON micro-kernels' inner loops with llvm-mca, and fails if one is too slow.

Usage: model_neon_loops.py OBJECT [LEAST_PERCENT]

OBJECT is tests/simd/neon_loops.cpp, compiled for AArch64. A loop's figure is its rate of products,
as a share of the rate at which the same model runs independent products and nothing else. The
models assume that every load hits L1. These are not measurements.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

LLVM = "19"
FEATURES = "--mattr=+dotprod,+i8mm"
CORES = ["cortex-a76", "neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2"]
CORES_WITHOUT_I8MM = {"cortex-a76", "neoverse-n1"}
ITERATIONS = 100


@dataclass(frozen=True)
class Product:
    """An instruction that multiplies, and the one whose peak it is compared with."""

    yardstick: str
    worth: int = 1  # its work, in instructions of the yardstick
    needs_i8mm: bool = False


SDOT = "sdot v{}.4s, v30.16b, v31.4b[1]"
PRODUCTS = {
    "fmla": Product("fmla v{}.4s, v30.4s, v31.s[1]"),
    "smlal": Product("smlal v{}.4s, v30.4h, v15.h[1]"),
    "sdot": Product(SDOT),
    "sudot": Product(SDOT, needs_i8mm=True),
    "usmmla": Product(SDOT, worth=2, needs_i8mm=True),
}
# These kernels are reported and must not spill, but are not held to the rate.
NOT_HELD = re.compile(
    "Bf16|F16|I4"  # They convert their weights on the pipes that multiply.
    "|8 x 1"  # Eight sums cannot hide the latency of four pipes.
    "|ShiftedCodes.*8 x"  # In a narrow tile, few products share each shift of the input.
)


def output_of(command: list[str], text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def kernels_in(path: str) -> Iterator[tuple[str, dict[int, str]]]:
    """Yields each micro-kernel's short name, and its instructions by their addresses."""
    listing = output_of([f"llvm-objdump-{LLVM}", "-dC", "--no-show-raw-insn", FEATURES, path])
    for function in listing.split("\n\n"):
        title = re.search(r"neon::multiply_tiles<(.*), \(.*Panels\)(\d), (\d), (\d)>\(", function)
        if title:
            weights = re.sub(r"\w+::| ", "", title[1])
            panels = "uniform" if title[2] == "1" else "fitted"
            lines = re.findall(r"^ *([0-9a-f]+):\s+([^<\n]*)", function, re.MULTILINE)
            name = f"{weights}, {panels}, {title[3]} x {title[4]}"
            yield name, {int(address, 16): text.strip() for address, text in lines}


def products_in(loop: list[str]) -> list[str]:
    return [line.split()[0] for line in loop if line.split()[0] in PRODUCTS]


def main_loop(code: dict[int, str]) -> list[str]:
    """Returns the loop without inner branches that has the most products."""
    branch = re.compile(r"(b|b\.\w+|cbn?z|tbn?z)\s.*?0x([0-9a-f]+)$")
    loops = []
    for end, text in code.items():
        jump = branch.match(text)
        if jump and int(jump[2], 16) < end:
            body = [code[address] for address in range(int(jump[2], 16), end, 4)]
            if not any(branch.match(line) for line in body):
                loops.append([*body, text[: jump.start(2) - 2] + "."])
    return max(loops, key=lambda loop: len(products_in(loop)), default=[])


def cycles(loop: list[str], core: str) -> float:
    """Returns the cycles of one trip, without those in which the pipeline fills and drains."""

    def total(trips: int) -> int:
        command = [f"llvm-mca-{LLVM}", "-mtriple=aarch64", f"-mcpu={core}", FEATURES]
        report = output_of([*command, f"-iterations={trips}"], "\n".join(loop))
        return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0])

    return (total(2 * ITERATIONS) - total(ITERATIONS)) / ITERATIONS


@cache
def peak_cycles(instruction: str, core: str) -> float:
    """Returns the cycles for each of many independent copies of an instruction."""
    sums = [register for register in range(25) if register != 15]
    return cycles([instruction.format(register) for register in sums], core) / len(sums)


def percent_of_peak(loop: list[str], core: str) -> float | None:
    """Returns None if the core lacks the loop's instructions."""
    products = [PRODUCTS[name] for name in products_in(loop)]
    if core in CORES_WITHOUT_I8MM and any(product.needs_i8mm for product in products):
        return None
    ideal = sum(product.worth * peak_cycles(product.yardstick, core) for product in products)
    return 100 * ideal / cycles(loop, core)


def main(path: str, least: str = "90") -> int:
    print("| Kernel | Product |", " | ".join(CORES), "|")
    print("|---|---|" + "--:|" * len(CORES))
    faults = []
    kernels = dict(kernels_in(path))
    for name, code in kernels.items():
        loop = main_loop(code)
        if not products_in(loop):
            faults.append(f"{name} has no loop of products.")
            continue
        shares = {core: percent_of_peak(loop, core) for core in CORES}
        cells = ["" if share is None else f"{share:.0f}%" for share in shares.values()]
        print(f"| {name} | {products_in(loop)[0]} |", " | ".join(cells), "|")
        if any(re.search(r"\bq\d+, \[(sp|x29, #-)", line) for line in loop):
            faults.append(f"{name} spills a vector in its loop.")
        for core, share in shares.items():
            if share is not None and share < float(least) and not NOT_HELD.search(name):
                faults.append(f"{name} reaches {share:.1f}% on {core}, but needs {least}%.")
    if not kernels:
        faults.append(f"{path} has no NEON micro-kernel.")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
