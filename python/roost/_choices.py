"""The words that options take. This imports nothing slow, as `roost exec` needs it."""

from typing import Literal

Precision = Literal["exact", "tf32", "float16"]
OutputKind = Literal["numpy", "device", "auto"]
