from dataclasses import dataclass, field

from roost._errors import Error


@dataclass(frozen=True, kw_only=True)
class Options:
    """Who may call an App, and how much it takes on."""

    token: str | None = field(default=None, repr=False)
    """If set, every route but those of health needs "Authorization: Bearer TOKEN"."""

    max_body_bytes: int = 64 * 2**20
    """A larger request gets a 413."""

    max_queue: int = 128
    """The requests that a model holds at once, from arrival until sent. More get a 503."""

    max_batch: int = 1
    """Requests that wait are joined along their first axis, up to this many rows, if the model's
    graph shows that its rows are independent."""

    def __post_init__(self) -> None:
        if self.token is not None:
            check_token(self.token)
        for name in ("max_body_bytes", "max_queue", "max_batch"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise Error(f"{name} is a positive number, not {value!r}")


def check_token(token: object) -> None:
    if not isinstance(token, str):
        raise Error(f"the token is a string, not {type(token).__name__}")
    if not token.strip():
        raise Error("the token is empty")
    # A token that was read from a file often does, and would lock every client out.
    if token != token.rstrip():
        raise Error("the token ends in white space, which HTTP drops from a header")
