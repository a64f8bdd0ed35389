"""The functions that concern the whole process."""

import warnings
from dataclasses import dataclass

import roost

# Clients compare it with the release of onnxruntime that they need.
VERSION = "1.30.0"


@dataclass
class SharedPool:
    threads: int = 0


shared_pool = SharedPool()


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"Roost {roost.__version__}, with the interface of onnxruntime {VERSION}"


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """For the sessions whose `use_per_session_threads` is off."""
    shared_pool.threads = intra_op_num_threads


def set_seed(seed: int, /) -> None:
    warnings.warn("Roost ignores set_seed: give random nodes a `seed` attribute", stacklevel=2)


def set_default_logger_severity(severity: int, /) -> None:
    """Does nothing: Roost writes no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Does nothing: Roost writes no log."""


def enable_telemetry_events() -> None:
    """Does nothing: Roost has no telemetry."""


def disable_telemetry_events() -> None:
    """Does nothing: Roost has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Does nothing: Roost finds its own libraries."""
