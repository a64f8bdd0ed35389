"""How far one engine's result lies from another's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost._cli.report import columns_of

# Of the relative error. Each allows for rounding that piles up over a deep model.
_TOLERANCES = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2, "bfloat16": 8e-2}
_FLOAT8_TOLERANCE = 0.25


@dataclass(frozen=True)
class Difference:
    agrees: bool
    summary: str
    relative_error: float | None = None
    tolerance: float | None = None


@dataclass(frozen=True)
class Judge:
    """With no tolerance of the user's, it takes one from the dtype and from the precision."""

    tolerance: float | None = None
    precision: str = "exact"

    def values(self, result: Any, reference: Any) -> Difference:
        """Tensors, dicts, lists of either, or None for an empty optional."""
        kinds = [_kind_of(value) for value in (result, reference)]
        if kinds[0] != kinds[1]:
            return Difference(False, " against ".join(kinds))
        if result is None:
            return Difference(True, "both empty")
        if columns_of(result):
            tables = (list((columns_of(maps) or {}).values()) for maps in (result, reference))
            return self._arrays(*(np.stack(columns, 1) for columns in tables))
        if not isinstance(result, list):
            return self._arrays(np.asarray(result), np.asarray(reference))
        parts = [self.values(*pair) for pair in zip(result, reference, strict=True)]
        return max(
            parts,
            key=lambda part: (not part.agrees, part.relative_error or 0),
            default=Difference(True, "both empty"),
        )

    def _arrays(self, result: NDArray[Any], reference: NDArray[Any]) -> Difference:
        if (result.dtype, result.shape) != (reference.dtype, reference.shape):
            forms = (f"{array.dtype} {list(array.shape)}" for array in (result, reference))
            return Difference(False, " against ".join(forms))
        if result.dtype.kind in "iubO":
            return _count(result != reference, result, reference, "differ")

        tolerance = self.tolerance or self._usual_tolerance(result.dtype.name)
        result, reference = result.astype(np.float64), reference.astype(np.float64)
        finite = np.isfinite(result) & np.isfinite(reference)
        unlike = ~finite & (result != reference) & ~(np.isnan(result) & np.isnan(reference))
        if unlike.any():
            return _count(unlike, result, reference, "differ and are not finite")
        error = _relative_error(result[finite], reference[finite])
        relation = "within" if error <= tolerance else "above"
        summary = f"relative error {error:.1e}, {relation} {tolerance:g}"
        return Difference(error <= tolerance, summary, error, tolerance)

    def _usual_tolerance(self, dtype: str) -> float:
        least = 0 if self.precision == "exact" else _TOLERANCES["float16"]
        return max(_TOLERANCES.get(dtype, _FLOAT8_TOLERANCE), least)


def _kind_of(value: Any) -> str:
    if (columns := columns_of(value)) is not None:
        return f"maps with the keys {list(columns)}"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "an empty optional" if value is None else "a tensor"


def _count(
    unlike: NDArray[Any], result: NDArray[Any], reference: NDArray[Any], verb: str
) -> Difference:
    count = int(np.sum(unlike))
    if count == 0:
        return Difference(True, "equal")
    at = np.unravel_index(np.argmax(unlike), result.shape)
    first = f"at {[int(i) for i in at]}, {result[at]} against {reference[at]}"
    return Difference(False, f"{count} of {result.size} elements {verb}: {first}")


def _relative_error(result: NDArray[Any], reference: NDArray[Any]) -> float:
    """The norm of the difference over the larger of the two norms, since either may be 0."""
    scale = max(np.abs(result).max(initial=0), np.abs(reference).max(initial=0))
    if scale == 0:
        return 0.0
    result, reference = result / scale, reference / scale  # Or their squares might overflow.
    size = max(np.linalg.norm(result), np.linalg.norm(reference))
    return float(np.linalg.norm(result - reference) / size)
