"""Says so if the program that `roost exec` becomes ends without having opened a model on Roost.

The program keeps this process, with its id, its signals and its exit status. So another process
watches, and leaves as soon as any Session sends it a datagram (src/runtime/exec_watcher.cpp).
"""

import os
import select
import socket

from roost._cli.progress import note


def start(program: str) -> str | None:
    """Returns the name of the watcher's socket, or None where there can be no watcher."""
    if os.getpid() == 1:  # It would become the program's child, and be killed when that ends.
        return None
    try:
        ended = os.pidfd_open(os.getpid())
    except (AttributeError, OSError):  # Before Linux 5.3, and in some sandboxes.
        return None
    name = f"roost-exec-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as opened:
        opened.bind(f"\0{name}")
        if child := os.fork():
            os.waitpid(child, 0)
            return name
        try:
            # A grandchild, so that the program has no child that it does not know of.
            if os.fork() == 0:
                watch(program, opened.fileno(), ended)
        finally:
            os._exit(0)


def watch(program: str, opened: int, ended: int) -> None:
    os.setsid()  # Ctrl-C is for the program.
    # Whoever waits for the program to close a pipe must not wait for this process too.
    for inherited in set(map(int, os.listdir("/proc/self/fd"))) - {2, opened, ended}:
        os.closerange(inherited, inherited + 1)
    events = select.poll()
    events.register(opened, select.POLLIN)
    events.register(ended, select.POLLIN)
    events.poll()
    if opened not in dict(events.poll(0)):
        note(f"{program} ended without having opened a model on Roost")
