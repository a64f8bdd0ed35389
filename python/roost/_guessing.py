"""Shapes that a model is likely to accept, where the user gives none.

A decoder's sizes depend on one another in a way that no file declares, so its inputs are known by
the names that exporters give them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from roost._session import ValueInfo

Shape = tuple[int, ...]

# Not the cache of cross-attention, which has the encoder's length.
KV_CACHE = re.compile(r"(?!.*(encoder|cross))past")
ATTENTION_MASK = re.compile(r"(decoder_)?(attention_|attn_)?mask")


def is_attention_mask(value: ValueInfo) -> bool:
    """Such an input is all ones, since attention needs at least one key."""
    is_named_so = bool(ATTENTION_MASK.fullmatch(value.name))
    return is_named_so and value.dtype.kind in "iub" and len(value.shape or ()) == 2


def axis_sizes(inputs: Iterable[ValueInfo], known: Mapping[str, Shape]) -> dict[str, int]:
    """The sizes that the known shapes give to the axes that the model names."""
    return {
        axis: size
        for value in inputs
        for axis, size in zip(value.shape or (), known.get(value.name, ()), strict=False)
        if isinstance(axis, str)
    }


def shapes(
    inputs: Sequence[ValueInfo],
    known: Mapping[str, Shape] | None = None,
    axes: Mapping[str, int] | None = None,
    *,
    rows: int,
    length: int,
) -> dict[str, Shape]:
    """Of each input that declares a rank. `rows` is for a first axis, and `length` for others.

    A KV cache is empty, and an attention mask covers the cache and the new tokens.
    """
    result = dict(known or {})
    sizes = axis_sizes(inputs, result) | dict(axes or {})

    def guess(value: ValueInfo, default: int) -> list[int]:
        """Gives the sizes of its dynamic axes after the first."""
        declared = value.shape or ()
        shape = []
        for index, axis in enumerate(declared):
            size = axis if isinstance(axis, int) else default if index else rows
            shape.append(sizes.setdefault(axis, size) if isinstance(axis, str) and axis else size)
        pairs = zip(declared, result.setdefault(value.name, tuple(shape)), strict=False)
        return [size for axis, size in list(pairs)[1:] if not isinstance(axis, int)]

    ranked = [value for value in inputs if value.shape is not None]
    caches = [x for x in ranked if KV_CACHE.match(x.name) and len(x.shape or ()) >= 3]
    masks = [x for x in ranked if caches and is_attention_mask(x)]
    new = [size for x in ranked if x not in caches + masks for size in guess(x, length)]
    # A cache may have a dynamic axis for the rows too, which is sized by now.
    past = [guess(x, 0)[-1:] for x in caches]
    for value in masks:
        guess(value, sum(past[0]) + (new[0] if new else 1))
    return result
