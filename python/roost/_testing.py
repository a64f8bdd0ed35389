"""Switches with which Roost's own tests reach every path."""

import copy

from roost._session import Feed, Session


def with_diagnostics(
    session: Session, *, optimize: bool = True, kernel_choice: int | None = None
) -> Session:
    """Another Session on the same model, device and options.

    Without `optimize` there is no rewrite and no fusion. With `kernel_choice`, each step takes
    that one of its kernel candidates, modulo their count.
    """
    other = copy.copy(session)
    other._core = session._core.with_diagnostics(optimize, kernel_choice)
    return other


def compile_for_cuda(session: Session, feed: Feed, architecture: str) -> list[str]:
    """Compiles the feed's kernels for "sm_80", say, with no GPU. Describes each step's kernel."""
    return session._core.compile_for_cuda(dict(feed), architecture)
