"""An ASGI app: Sessions behind KServe v2, and LanguageModels behind OpenAI's API."""

from roost._extras import requiring

with requiring("serve"):
    from roost.serving._app import App
    from roost.serving._options import Options

__all__ = ["App", "Options"]
