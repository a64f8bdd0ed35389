"""The messages of OpenAI's completions and chat completions."""

import time
import uuid
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Struct
from starlette.exceptions import HTTPException

from roost._errors import Error
from roost._language_model import GenerationOptions, LanguageModel, TextGeneration

Stop = Annotated[str, Meta(max_length=256)]
# They would change the answer, so to ignore them would be wrong.
UNSUPPORTED = (
    "echo",
    "frequency_penalty",
    "functions",
    "logit_bias",
    "logprobs",
    "presence_penalty",
    "suffix",
    "tools",
)


class StreamOptions(Struct):
    include_usage: bool | None = None


class ResponseFormat(Struct):
    type: str


class Part(Struct):
    type: str
    text: str = ""


class Message(Struct):
    role: str
    content: str | list[Part] | None = None

    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        if any(part.type != "text" for part in self.content):
            raise Error("only text is supported in a message")
        return "\n".join(part.text for part in self.content)


class Request(Struct, kw_only=True):
    """Also with vLLM's top_k, repetition_penalty and ignore_eos."""

    ID_PREFIX: ClassVar[str]
    WHOLE: ClassVar[str]
    CHUNK: ClassVar[str]

    model: str
    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=16)] | None = None
    ignore_eos: bool = False
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = None
    best_of: int | None = None
    response_format: ResponseFormat | None = None
    echo: bool | None = None
    frequency_penalty: float | None = None
    functions: list[msgspec.Raw] | None = None
    logit_bias: dict[str, float] | None = None
    logprobs: bool | int | None = None
    presence_penalty: float | None = None
    suffix: str | None = None
    tools: list[msgspec.Raw] | None = None

    def options(self) -> GenerationOptions:
        for name in UNSUPPORTED:
            if getattr(self, name):
                raise Error(f'"{name}" is not supported')
        if {self.n, self.best_of} - {None, 1}:
            raise Error('"n" and "best_of" must be 1')
        if self.response_format and self.response_format.type != "text":
            raise Error('the only "response_format" is text')
        return {
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
            "top_k": 0 if self.top_k == -1 else self.top_k,
            "top_p": self.top_p,
            "repetition_penalty": self.repetition_penalty,
            "seed": None if self.seed is None else self.seed % 2**64,
            "stop_tokens": [] if self.ignore_eos else None,
        }

    def start(self, model: LanguageModel) -> TextGeneration:
        raise NotImplementedError

    def content(self, text: str, is_first: bool) -> dict[str, Any]:
        """The part of a choice that holds the text."""
        raise NotImplementedError


class Completion(Request, kw_only=True):
    ID_PREFIX = "cmpl"
    WHOLE = CHUNK = "text_completion"

    prompt: str | list[int | str | list[int]]
    max_tokens: int | None = 16

    def start(self, model: LanguageModel) -> TextGeneration:
        prompt: Any = self.prompt
        if isinstance(prompt, list) and not all(isinstance(each, int) for each in prompt):
            if len(prompt) > 1:
                raise Error("a request takes one prompt: send the others at the same time")
            [prompt] = prompt
        return model.complete(prompt, stop=self.stop or (), **self.options())

    def content(self, text: str, is_first: bool) -> dict[str, Any]:
        return {"text": text}


class ChatCompletion(Request, kw_only=True):
    ID_PREFIX = "chatcmpl"
    WHOLE = "chat.completion"
    CHUNK = "chat.completion.chunk"

    messages: list[Message]
    max_completion_tokens: int | None = None
    chat_template_kwargs: dict[str, bool | int | str] | None = None

    def start(self, model: LanguageModel) -> TextGeneration:
        options = self.options()
        if self.max_completion_tokens is not None:
            options["max_tokens"] = self.max_completion_tokens
        messages = [
            {"role": "system" if each.role == "developer" else each.role, "content": each.text()}
            for each in self.messages
        ]
        return model.chat(
            messages, stop=self.stop or (), template_variables=self.chat_template_kwargs, **options
        )

    def content(self, text: str, is_first: bool) -> dict[str, Any]:
        message = {"role": "assistant", "content": text} if is_first else {"content": text}
        return {"delta" if self.stream else "message": message}


def read_request(body: memoryview, kind: type[Request]) -> Request:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Error(f"the request is malformed: {error}") from None


class Answer:
    """Words one generation for its request, whole or as server-sent events."""

    def __init__(self, request: Request, generation: TextGeneration) -> None:
        self._request = request
        self._generation = generation
        self._is_first = True
        self._head = {
            "id": f"{request.ID_PREFIX}-{uuid.uuid4().hex}",
            "object": request.CHUNK if request.stream else request.WHOLE,
            "created": int(time.time()),
            "model": request.model,
        }

    def whole(self, text: str) -> bytes:
        return msgspec.json.encode(self._message(text) | {"usage": self._usage()})

    def events(self, text: str) -> bytes:
        """After the last text, also the usage and the end."""
        events = event(self._message(text))
        if self._generation.finish_reason is None:
            return events
        if (options := self._request.stream_options) and options.include_usage:
            events += event(self._head | {"choices": [], "usage": self._usage()})
        return events + b"data: [DONE]\n\n"

    def _message(self, text: str) -> dict[str, Any]:
        choice = {"index": 0, "logprobs": None, "finish_reason": self._generation.finish_reason}
        choice_with_text = choice | self._request.content(text, self._is_first)
        self._is_first = False
        return self._head | {"choices": [choice_with_text]}

    def _usage(self) -> dict[str, Any]:
        generation = self._generation
        return {
            "prompt_tokens": generation.prompt_tokens,
            "completion_tokens": generation.completion_tokens,
            "total_tokens": generation.prompt_tokens + generation.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": generation.cached_tokens},
        }


def event(message: object) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(message)


def error_message(refusal: HTTPException) -> dict[str, Any]:
    kind = "server_error" if refusal.status_code >= 500 else "invalid_request_error"
    return {"error": {"message": refusal.detail, "type": kind, "param": None, "code": None}}
