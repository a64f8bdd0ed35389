"""A decoder with the loop around it, and its streams of text."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex, TypedDict

from roost import _core, _hub
from roost._core import Device, Generation
from roost._errors import Error
from roost._tokenizer import Decoder, Tokenizer

if TYPE_CHECKING:
    from typing_extensions import Unpack


class GenerationOptions(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop_tokens: Iterable[int] | None


class LanguageModel:
    """A language model on a device. Streams from any threads share one running batch.

    `path` is a folder with genai_config.json or config.json, an ONNX file in or just below one, or
    either as hf://owner/repo[@revision][/path]. `max_streams` run together, and others wait.
    `cache_bytes` is the KV cache's budget, and `chunk_tokens` the most tokens of prompts that go
    between two steps.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: Device | str = "auto",
        *,
        threads: int | None = None,
        max_streams: int = 256,
        cache_bytes: int | None = None,
        chunk_tokens: int | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise Error(f"a language model is given by its path, not by {type(path).__name__}")
        if isinstance(path, str) and path.startswith(_hub.SCHEME):
            path = _hub.download_language_model(path)
        self._core = _core.LanguageModel.open(
            os.fsencode(path),
            device,
            threads=threads,
            max_streams=max_streams,
            cache_bytes=cache_bytes,
            chunk_tokens=chunk_tokens,
        )
        self._folder = Path(os.fsdecode(self._core.folder)).absolute()
        self.max_streams = max_streams

    @property
    def device(self) -> Device:
        return self._core.device

    @property
    def context_length(self) -> int:
        """The most tokens of one stream: the model's limit, or the cache's if that is lower."""
        return self._core.context_length

    @property
    def vocabulary_size(self) -> int:
        return self._core.vocabulary_size

    @property
    def stop_tokens(self) -> list[int]:
        return self._core.stop_tokens

    def stats(self) -> dict[str, int]:
        """Running totals, such as generated_tokens, and the present streams and pages."""
        return self._core.stats()

    def explain(self) -> str:
        """Describes the kernels and the memory of its steps."""
        return self._core.explain()

    def generate(
        self, ids: Iterable[SupportsIndex], **options: Unpack[GenerationOptions]
    ) -> Generation:
        """The tokens that follow these. An option that is left out comes from the configuration.

        Decoding is greedy unless that asks for sampling, or one of the temperature, top_k, top_p
        and the seed is given. A stop token ends the stream, and is not part of it.
        """
        return self._core.generate(ids, options)

    def complete(
        self,
        prompt: str | Sequence[int],
        *,
        stop: str | Iterable[str] = (),
        **options: Unpack[GenerationOptions],
    ) -> TextGeneration:
        """The text that follows a text or its tokens, up to the first of the `stop` strings."""
        ids = self._tokenizer.encode(prompt) if isinstance(prompt, str) else list(prompt)
        return self._write(ids, ids, stop, options)

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        stop: str | Iterable[str] = (),
        template_variables: Mapping[str, Any] | None = None,
        **options: Unpack[GenerationOptions],
    ) -> TextGeneration:
        """The answer to messages such as {"role": "user", "content": "Hello"}."""
        is_list = isinstance(messages, Sequence) and messages
        if not is_list or not all(
            isinstance(each, Mapping) and "role" in each for each in messages
        ):
            raise Error('messages are a list of dicts like {"role": "user", "content": "Hello"}')
        ids = self._tokenizer.encode_chat(messages, template_variables or {})
        return self._write(ids, [], stop, options)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder)

    def _write(
        self,
        ids: list[int],
        before: list[int],
        stop: str | Iterable[str],
        options: GenerationOptions,
    ) -> TextGeneration:
        strings = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
        if not all(isinstance(each, str) and each for each in strings):
            raise Error("stop is a string or a list of them, and none may be empty")
        if options.get("stop_tokens") is None:
            options["stop_tokens"] = [*self.stop_tokens, *self._tokenizer.end_tokens]
        tokens = self.generate(ids, **options)
        return TextGeneration(tokens, len(ids), self._tokenizer.decoder(before), strings)

    def __repr__(self) -> str:
        return f"<roost.LanguageModel {str(self._folder)!r} on {self.device}>"


class TextGeneration:
    """An iterator over the pieces of one stream's text. Dropping it ends the stream.

    `prompt_tokens` and `completion_tokens` count what was given, and what has been read.
    `finish_reason` is "stop", "length" or "cancelled", and None until the end is read.
    """

    def __init__(
        self, tokens: Generation, prompt_tokens: int, decoder: Decoder, stop: list[str]
    ) -> None:
        self.prompt_tokens = prompt_tokens
        self.completion_tokens = 0
        self.finish_reason: str | None = None
        self._tokens = tokens
        self._decoder = decoder
        self._stop = stop
        self._held = ""  # It may turn out to start a stop string.

    @property
    def cached_tokens(self) -> int:
        """How many tokens of the prompt were found in the cache."""
        return self._tokens.cached_tokens

    @property
    def ready(self) -> bool:
        """Whether there is a token to read, or the end."""
        return self._tokens.ready

    def cancel(self) -> None:
        """Ends the stream. Any thread may call it."""
        self._tokens.cancel()

    def read_ready(self) -> str:
        """The text that has come so far, which may be none. It never waits."""
        pieces = []
        while self.finish_reason is None and self._tokens.ready:
            pieces.append(self._read_token())
        return "".join(pieces)

    def __iter__(self) -> TextGeneration:
        return self

    def __next__(self) -> str:
        while self.finish_reason is None:
            if text := self._read_token():
                return text
        raise StopIteration

    def _read_token(self) -> str:
        token = next(self._tokens, None)
        if token is None:
            self.finish_reason = self._tokens.finish_reason
            return self._before_stop(self._held + self._decoder.rest())
        self.completion_tokens += 1
        text = self._before_stop(self._held + self._decoder.step(token))
        if self.finish_reason is not None:
            return text
        end = min((_start_of_overlap(text, stop) for stop in self._stop), default=len(text))
        self._held = text[end:]
        return text[:end]

    def _before_stop(self, text: str) -> str:
        if starts := [start for stop in self._stop if (start := text.find(stop)) >= 0]:
            self._tokens.cancel()
            self.finish_reason = "stop"
        return text[: min(starts, default=len(text))]


def _start_of_overlap(text: str, stop: str) -> int:
    """Of the longest end of the text that `stop` starts with."""
    first = max(len(text) - len(stop) + 1, 0)
    return next(at for at in range(first, len(text) + 1) if stop.startswith(text[at:]))
