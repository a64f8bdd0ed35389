"""Runs an App on uvicorn until a signal ends it."""

import gc
import signal
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from roost._errors import Error
from roost.serving._app import App
from roost.serving._http1 import Http1

# Longer than the 60 s of common proxies and load balancers, so that they close first.
KEEP_ALIVE_SECONDS = 75


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise Error(f"cannot listen on {host}, port {port}: {error}") from None
    # Connections inherit this. Without it, an answer's body waits for its headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_server(app: App) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=Http1,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            log_level="warning",
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            ws="none",
        )
    )


def tune_interpreter() -> None:
    """For a process that does nothing but serve."""
    # By default the collector visits the objects of the requests in flight again and again, which
    # is a third of a small request's cost.
    gc.freeze()
    gc.set_threshold(20_000)
    # A run takes the GIL several times, and would wait 5 ms for a busy event loop at each.
    sys.setswitchinterval(0.0005)


def serve(app: App, listeners: list[socket.socket], warm_up: Callable[[], None]) -> None:
    """Answers health checks during `warm_up`. After SIGTERM, finishes what it has accepted."""
    server = make_server(app)

    def stop(*_: object) -> None:
        server.should_exit = True

    # uvicorn passes the signal on once it has drained, which by default would look like a crash.
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        with ThreadPoolExecutor(1) as thread:
            warming = thread.submit(warm_up)
            warming.add_done_callback(lambda done: stop() if done.exception() else None)
            server.run(listeners)
            warming.result()
    finally:
        signal.signal(signal.SIGTERM, previous)
