"""IOBinding: inputs and outputs that are named ahead of a run, often by their addresses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from roost import _core
from roost._core import Device, Tensor
from roost.onnxruntime._errors import InvalidArgument, UsageError
from roost.onnxruntime._fallback import Fallback
from roost.onnxruntime._options import RunOptions
from roost.onnxruntime._providers import device_at
from roost.onnxruntime._runner import Runner
from roost.onnxruntime._streams import wait_for_caller, wait_for_every_stream
from roost.onnxruntime._types import dtype_of
from roost.onnxruntime._value import Content, OrtValue, borrow, copies_on_host, tensors_in


class HoldsRunner(Protocol):
    """An InferenceSession, whose Runner changes with its providers."""

    _sess: Runner | Fallback


class IOBinding:
    """Bound memory is borrowed: each run reads it anew, and is done with it when it returns."""

    def __init__(self, session: HoldsRunner) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # The memory to fill, or the device on which each run makes a new value.
        self._targets: dict[str, OrtValue | Device] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        device = device_at(device_type, device_id)
        self.bind_ortvalue_input(name, borrow(buffer_ptr, dtype_of(element_type), shape, device))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in (inputs := self._session._sess.inputs):
            raise InvalidArgument(f'unknown input "{name}": the model\'s inputs are {list(inputs)}')
        self._inputs[name] = checked(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_at(device_type, device_id)
        if buffer_ptr is None:
            self._bind_target(name, device)
        elif element_type is None or shape is None:
            raise UsageError(f'output "{name}" has an address, so it needs a type and a shape too')
        else:
            self._bind_target(name, borrow(buffer_ptr, dtype_of(element_type), shape, device))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_target(name, checked(ortvalue))

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Waits for the caller's work on the device, on whichever stream it is."""
        wait_for_every_stream(self._session._sess.setup.device)

    def synchronize_outputs(self) -> None:
        """Does nothing, as a run returns only when its outputs are complete."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return copies_on_host(self.get_outputs())

    def _bind_target(self, name: str, target: OrtValue | Device) -> None:
        self._targets[name] = target
        self._results[name] = target if isinstance(target, OrtValue) else OrtValue(None)

    def _run(self, runner: Runner | Fallback, options: RunOptions | None) -> None:
        if not self._targets:
            raise InvalidArgument("no output is bound")
        destinations = {
            name: target._exposed()
            for name, target in self._targets.items()
            if isinstance(target, OrtValue)
        }
        feed = {name: value._content for name, value in self._inputs.items()}
        inputs = tensors_in(list(feed.values()))
        wait_for_caller([*inputs, *destinations.values()], runner.setup.stream)

        contents = runner.launch(list(self._targets), feed, options)
        results = dict(zip(self._targets, contents, strict=True))
        copies = [(to, fitting(name, results[name], to)) for name, to in destinations.items()]
        # A fault must leave the caller's memory as it was, and an output may lie over an input.
        _core.wait_for_tensors(tensors_in(contents) + inputs)
        _core.overwrite(copies)
        for name, target in self._targets.items():
            if isinstance(target, Device):
                self._results[name] = OrtValue(moved(results[name], target))


def checked(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise InvalidArgument(f"an OrtValue is needed, not {type(value).__name__}")
    return value


def fitting(name: str, result: Content, destination: Tensor) -> Tensor:
    needed = destination.dtype, destination.shape
    if not isinstance(result, Tensor) or (result.dtype, result.shape) != needed:
        raise InvalidArgument(f'output "{name}" is {result!r}, but {destination!r} is bound to it')
    return result


def moved(result: Content, device: Device) -> Content:
    """Strings and sequences stay where they are."""
    return (
        result.to(device) if isinstance(result, Tensor) and not result.dtype.hasobject else result
    )
