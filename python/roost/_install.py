"""Makes `import onnxruntime` give Roost's drop-in."""

from dataclasses import dataclass
from typing import get_args

from roost._choices import OutputKind, Precision
from roost._core import Device, set_overrides
from roost._errors import Error


@dataclass
class Overrides:
    """What `install` chose that concerns only Python. src/dropin keeps the rest."""

    outputs: OutputKind = "numpy"
    fallback: bool = False


overrides = Overrides()


def checked_output_kind(outputs: OutputKind) -> OutputKind:
    if outputs not in get_args(OutputKind):
        raise Error(f'outputs is "numpy", "device" or "auto", not {outputs!r}')
    return outputs


def install(
    device: Device | str | None = None,
    outputs: OutputKind = "numpy",
    *,
    precision: Precision | None = None,
    fallback: bool = False,
) -> None:
    """Makes `import onnxruntime` give `roost.onnxruntime`, in this process. No file is changed.

    A `device` takes the place of the providers that each session asks for, and is opened by the
    first one. A `precision` takes the place of their `use_tf32`. `outputs` is the default for the
    InferenceSession argument of that name. With `fallback`, a model that Roost cannot run goes to
    the installed onnxruntime, with a warning.
    """
    from roost import _importer  # Importing Roost alone should not pay for it.

    if not isinstance(device, Device | str | None):
        raise Error(f"device is a roost.Device, the name of one or None, not {device!r}")
    outputs = checked_output_kind(outputs)
    set_overrides(*(None if each is None else str(each) for each in (device, precision)))
    overrides.outputs = outputs
    overrides.fallback = bool(fallback)
    _importer.take_over()
