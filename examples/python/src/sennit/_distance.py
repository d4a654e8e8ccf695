"""How far one of Sennit's outputs is from the reference's."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Distance:
    agrees: bool
    relative_error: float | None = None  # in the 2-norm; None where it has no meaning
    largest_difference: float | None = None
    remark: str = ""


def as_list(output: Any) -> list[NDArray[Any]]:
    """Returns the arrays of a tensor, of a sequence, or of an optional value that is absent."""
    if output is None:
        return []
    return output if isinstance(output, list) else [output]


def describe(arrays: list[NDArray[Any]]) -> str:
    return ", ".join(f"{array.dtype} {list(array.shape)}" for array in arrays) or "absent"


def norm(values: NDArray[Any]) -> float:
    """Returns the 2-norm, scaled so that the squares neither overflow nor vanish."""
    scale = float(np.abs(values).max(initial=0))
    if scale in (0, math.inf):
        return scale
    return scale * math.sqrt(np.square(values / scale).sum())


def distance(
    ours: list[NDArray[Any]], theirs: list[NDArray[Any]], tolerance: float | None
) -> Distance:
    """Floats agree if `|ours - theirs| <= tolerance * |theirs| + 1e-6 * sqrt(n)` in the 2-norm.

    Shapes, types, integers, bools, infinities and the places of NaNs must be equal. The default
    tolerance is 1e-4, and 1e-2 for float16, whose rounding alone is 5e-4.
    """
    if describe(ours) != describe(theirs):
        return Distance(False, remark=f"ONNX Runtime's is {describe(theirs)}")
    if sum(array.size for array in ours) == 0:
        return Distance(True, remark="no values")
    given, expected = (np.concatenate([a.ravel() for a in arrays]) for arrays in (ours, theirs))
    if given.dtype.kind != "f":
        unequal = int(np.count_nonzero(given != expected))
        remark = f"{unequal} of {given.size} values are unequal" if unequal else "equal"
        return Distance(unequal == 0, remark=remark)

    if tolerance is None:
        tolerance = 1e-2 if given.dtype == np.float16 else 1e-4
    finite = np.isfinite(given) & np.isfinite(expected)
    if not np.array_equal(given[~finite], expected[~finite], equal_nan=True):
        return Distance(False, remark="its NaNs or infinities are not ONNX Runtime's")
    reference = expected[finite].astype(np.float64)
    with np.errstate(over="ignore"):
        differences = given[finite] - reference
    error, size = norm(differences), norm(reference)
    others = given.size - reference.size
    return Distance(
        agrees=error <= tolerance * size + 1e-6 * math.sqrt(reference.size),
        relative_error=finite_or_none(error / size) if size > 0 else None,
        largest_difference=finite_or_none(float(np.abs(differences).max(initial=0))),
        remark=f"{others} of {given.size} values are NaN or infinite in both" if others else "",
    )


def finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None
