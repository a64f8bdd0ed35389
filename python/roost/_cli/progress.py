"""What the command is busy with, on standard error."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from roost._text import printable

_ERASE_LINE = "\r\x1b[K"
_TICK_SECONDS = 0.2
_SILENT_SECONDS_IN_A_LOG = 2.0


@contextlib.contextmanager
def stage(title: str) -> Iterator[None]:
    """A terminal shows the title and a clock meanwhile. A log gets a line if the work is long."""
    over = threading.Event()
    report = _tick if sys.stderr.isatty() else _log
    reporter = threading.Thread(target=report, args=(title, over), daemon=True)
    reporter.start()
    try:
        yield
    finally:
        over.set()
        reporter.join()


def note(text: str) -> None:
    """One line, whatever the names in it hold."""
    print(f"roost: {printable(text)}", file=sys.stderr)


def _tick(title: str, over: threading.Event) -> None:
    start = time.monotonic()
    while not over.wait(_TICK_SECONDS):
        sys.stderr.write(f"{_ERASE_LINE}{title}... {time.monotonic() - start:.0f} s")
        sys.stderr.flush()
    sys.stderr.write(_ERASE_LINE)
    sys.stderr.flush()


def _log(title: str, over: threading.Event) -> None:
    if not over.wait(_SILENT_SECONDS_IN_A_LOG):
        note(f"{title}...")
