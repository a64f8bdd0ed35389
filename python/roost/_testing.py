"""Switches with which Roost's own tests reach every path."""

import copy

from roost import _core
from roost._session import Feed, Session


def with_diagnostics(
    session: Session,
    *,
    optimize: bool = True,
    kernel_choice: int | None = None,
    other_runs: int = 0,
) -> Session:
    """Another Session on the same model, device and options.

    Without `optimize` there is no rewrite and no fusion. With `kernel_choice`, each step takes
    that one of its kernel candidates, modulo their count. Each run acts as if `other_runs` more
    were under way.
    """
    other = copy.copy(session)
    other._core = session._core.with_diagnostics(optimize, kernel_choice, other_runs)
    return other


def compile_for_cuda(session: Session, feed: Feed, architecture: str) -> list[str]:
    """Compiles the feed's kernels for "sm_80", say, with no GPU. Describes each step's kernel."""
    return session._core.compile_for_cuda(dict(feed), architecture)


def hold_cuda_to(architecture: str) -> None:
    """CUDA keeps to the instructions and the shared memory of "sm_75", say, on a later GPU.

    Call it before any device is opened.
    """
    _core.hold_cuda_to(architecture)


def validate_vulkan() -> None:
    """Turns Vulkan's validation layers on, where they are installed. Call it before any device."""
    _core.request_vulkan_validation()


def take_vulkan_messages() -> list[str]:
    """What the layers have said since the last call. Raises an Error if they are not on."""
    return _core.take_vulkan_messages()


def add_vulkan_device(
    *, staged: bool = False, modest: bool = False, emulated_matrices: bool = False
) -> str:
    """The name of one more Vulkan device, which is the first one with these differences.

    A `staged` one has no unified memory. A `modest` one has no float64, subgroups or cooperative
    matrices. With `emulated_matrices`, plain code stands in for the last.
    """
    return _core.add_vulkan_device(staged, modest, emulated_matrices)
