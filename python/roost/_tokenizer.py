"""Between text and tokens, as a model's tokenizer.json and chat template say."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from roost._errors import Error
from roost._extras import requiring

if TYPE_CHECKING:
    import jinja2

# transformers' own tag, which only marks text for training.
_GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
# Some tokenizers drop the space before a first token, and a character may take four.
_CONTEXT_TOKENS = 4


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        with requiring("chat"):
            import tokenizers

        self._folder = folder
        self._tokenizer = _read(folder / "tokenizer.json", tokenizers.Tokenizer.from_str)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        path = folder / "tokenizer_config.json"
        self._settings = _read(path, lambda text: dict(json.loads(text))) if path.exists() else {}

    @cached_property
    def _special_tokens(self) -> dict[str, str]:
        texts = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in self._settings.items()
            if name.endswith("_token")
        }
        return {name: text for name, text in texts.items() if isinstance(text, str)}

    @property
    def end_tokens(self) -> list[int]:
        """A model that was tuned to chat may end its turn with one that only this names."""
        text = self._special_tokens.get("eos_token")
        token = self._tokenizer.token_to_id(text) if text else None
        return [] if token is None else [token]

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Error(f"the prompt is not Unicode text: {error}") from None
        # Unlike `encode`, this releases the GIL.
        [encoding] = self._tokenizer.encode_batch_fast(
            [text], add_special_tokens=add_special_tokens
        )
        return list(encoding.ids)

    def encode_chat(
        self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]
    ) -> list[int]:
        given = {"add_generation_prompt": True, **self._special_tokens, **variables}
        template = self._template
        try:
            text = template.render(given, messages=messages)
        except Exception as error:  # A template is a program, which can raise anything.
            raise Error(f"the chat template failed: {error}") from None
        return self.encode(text, add_special_tokens=False)

    def decoder(self, before: Sequence[int]) -> Decoder:
        return Decoder(self._tokenizer, before[-_CONTEXT_TOKENS:])

    @cached_property
    def _template(self) -> jinja2.Template:
        path = self._folder / "chat_template.jinja"
        source = _read(path, str) if path.exists() else self._settings.get("chat_template")
        if isinstance(source, list):
            named = (each for each in source if isinstance(each, dict))
            source = {each.get("name"): each.get("template") for each in named}.get("default")
        if not isinstance(source, str):
            raise Error(f'"{self._folder}" has no chat template, so the model only completes text')
        return _compile(source)


class Decoder:
    """Gives the text of each token, once its last character is whole."""

    def __init__(self, tokenizer: Any, before: Sequence[int]) -> None:
        from tokenizers.decoders import DecodeStream

        self._tokenizer = tokenizer
        self._stream = DecodeStream(list(before), skip_special_tokens=True)
        self._held: list[int] = []

    def step(self, token: int) -> str:
        text: str | None = self._stream.step(self._tokenizer, token)
        self._held = [*self._held, token] if text is None else []
        return text or ""

    def rest(self) -> str:
        held, self._held = self._held, []
        return str(self._tokenizer.decode(held))


def _read(path: Path, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # tokenizers raises a bare Exception.
        raise Error(f'cannot read "{path}": {error}') from None


def _compile(source: str) -> jinja2.Template:
    """In a sandbox, with what transformers gives its templates."""
    with requiring("chat"):
        import jinja2.sandbox

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
        allowed = {
            key: layout[key] for key in layout.keys() & {"indent", "separators", "sort_keys"}
        }
        return json.dumps(value, ensure_ascii=ensure_ascii, **allowed)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals |= {"raise_exception": refuse, "strftime_now": time.strftime}
    plain = _GENERATION_TAG.sub(
        lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], source
    )
    try:
        return environment.from_string(plain)
    except jinja2.TemplateError as error:
        raise Error(f"the chat template is malformed: {error}") from None
