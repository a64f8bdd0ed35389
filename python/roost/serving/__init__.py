"""Sessions behind the Open Inference Protocol (KServe v2), as an ASGI app."""

from roost._extras import requiring

with requiring("serve"):
    from roost.serving._app import App
    from roost.serving._options import Options

__all__ = ["App", "Options"]
