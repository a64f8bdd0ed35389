"""Makes `import onnxruntime` give Roost's drop-in."""

from dataclasses import dataclass
from typing import Literal, get_args

from roost._core import Device
from roost._errors import Error

OutputKind = Literal["numpy", "device", "auto"]


@dataclass
class Overrides:
    """What `install` chose for the sessions that other people's code makes."""

    device: Device | str | None = None
    outputs: OutputKind = "numpy"
    fallback: bool = False


overrides = Overrides()


def checked_output_kind(outputs: OutputKind) -> OutputKind:
    if outputs not in get_args(OutputKind):
        raise Error(f'outputs is "numpy", "device" or "auto", not {outputs!r}')
    return outputs


def install(
    device: Device | str | None = None, outputs: OutputKind = "numpy", *, fallback: bool = False
) -> None:
    """Makes `import onnxruntime` give `roost.onnxruntime`, in this process. No file is changed.

    A `device` takes the place of the providers that each session asks for, and is opened by the
    first one. `outputs` is the default for the InferenceSession argument of that name. With
    `fallback`, a model that Roost cannot run goes to the installed onnxruntime, with a warning.
    """
    from roost import _importer  # Importing Roost alone should not pay for it.

    if not isinstance(device, Device | str | None):
        raise Error(f"device is a roost.Device, the name of one or None, not {device!r}")
    overrides.outputs = checked_output_kind(outputs)
    overrides.device = device
    overrides.fallback = bool(fallback)
    _importer.take_over()
