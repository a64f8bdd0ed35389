"""InferenceSession."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from roost import _core
from roost._choices import OutputKind
from roost._errors import Error
from roost._install import checked_output_kind, overrides
from roost._session import Feed
from roost.onnxruntime._errors import (
    Fail,
    InvalidArgument,
    NoSuchFile,
    translated,
    with_fallback_hint,
)
from roost.onnxruntime._fallback import Fallback
from roost.onnxruntime._io_binding import IOBinding
from roost.onnxruntime._memory import OrtMemoryInfo, memory_info_of
from roost.onnxruntime._options import RunOptions, SessionOptions, set_up
from roost.onnxruntime._providers import (
    Options,
    ProviderOptions,
    Providers,
    Request,
    requests_of,
)
from roost.onnxruntime._runner import Names, Runner
from roost.onnxruntime._types import ModelMetadata, NodeArg
from roost.onnxruntime._value import OrtValue, tensors_in

T = TypeVar("T")

_falling_back = threading.Lock()


class InferenceSession:
    """A model on the first of the providers that can be had, or with none, on the best device.

    `outputs` is what `run` returns: "numpy" for arrays, "device" for Roost's tensors, and "auto"
    for tensors only where a large output has been fed back as it was.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        outputs: OutputKind | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        # Clients read these, as they do `_providers` and `_provider_options`.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._output_kind = checked_output_kind(overrides.outputs if outputs is None else outputs)
        self.__load(requests_of(providers, provider_options))

    def run(
        self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them. Later runs never touch them."""
        runner = self._sess
        try:
            return runner.run(output_names, input_feed, run_options)
        except Fail as error:
            return self.__retry(
                runner, error, run_options, lambda r: r.run(output_names, input_feed, run_options)
            )

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, error)`. No error is ""."""
        feed = dict(input_feed)
        self._sess.background.submit(
            lambda: InferenceSession.run(self, output_names, feed, run_options),
            lambda results, message: callback(results, user_data, message),
        )

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: dict[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The results stay on the session's device."""

        def run(runner: Runner | Fallback) -> list[OrtValue]:
            results = runner.launch(output_names, input_dict_ort_values, run_options)
            _core.wait_for_tensors(tensors_in(results))
            return [OrtValue(result) for result in results]

        return self.__attempt(run_options, run)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Starts after the work on the caller's stream, and returns with the outputs complete."""
        self.__attempt(run_options, lambda runner: iobinding._run(runner, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self.__memory_info() for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self.__memory_info() for _ in self._outputs_meta]

    def get_modelmeta(self) -> ModelMetadata:
        return self._sess.metadata()

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Where the model runs, which need not be what was asked for."""
        return self._providers

    def get_provider_options(self) -> dict[str, Options]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again. If that fails, the session stays as it was."""
        self.__load(requests_of(providers, provider_options))

    def enable_fallback(self) -> None:
        """Does nothing: a run that fails is never tried again on another device."""

    def disable_fallback(self) -> None:
        """Does nothing: a run that fails is never tried again on another device."""

    def end_profiling(self) -> str:
        """No file name, as when profiling is off, unless the model runs on onnxruntime."""
        return self._sess.session.end_profiling() if isinstance(self._sess, Fallback) else ""

    def __getstate__(self) -> dict[str, Any]:
        """The path or the bytes travel, and the model is loaded again from them."""
        loaded = ("_sess", "_InferenceSession__spare", "_outputs_meta")
        return {name: value for name, value in vars(self).items() if name not in loaded}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__load(self.__requests)

    # Mangled names cannot collide with those of a subclass that was written for onnxruntime.

    def __load(self, requests: list[Request]) -> None:
        model = self.__model()
        if isinstance(model, str) and not os.path.exists(model):
            raise NoSuchFile(f'cannot load "{model}": there is no such file')
        options = self._sess_options
        if not isinstance(options, SessionOptions):
            kind = f"{type(options).__module__}.{type(options).__name__}"
            raise InvalidArgument(f"sess_options is Roost's SessionOptions or None, not {kind}")
        setup = set_up(requests, options)

        runner: Runner | Fallback
        try:
            runner = Runner(model, setup, options, self._output_kind)
        except Error as error:
            if not overrides.fallback:
                raise with_fallback_hint(error) from None
            try:
                runner = Fallback(model, requests, setup, options, self._output_kind)
            except Error as refusal:
                raise type(error)(f"{error}. Nor can onnxruntime: {refusal}") from None
            self.__warn_of(runner, error)
        else:
            setup.save_model(model, runner.session._core)
            for message in setup.warnings:
                warnings.warn(message, stacklevel=3)
        self.__requests = requests
        self.__spare: Fallback | None = None
        self.__use(runner)

    def __model(self) -> str | bytes:
        return str(self._model_path) if self._model_bytes is None else self._model_bytes

    def __memory_info(self) -> OrtMemoryInfo:
        runner = self._sess
        return memory_info_of(
            runner.session.device if isinstance(runner, Runner) else _core.device("cpu")
        )

    def __use(self, runner: Runner | Fallback) -> None:
        described = runner.describe()
        self._sess = runner
        self._inputs_meta, self._outputs_meta = described.inputs, described.outputs
        self._overridable_initializers = described.overridable
        self._provider_options, self._providers = described.providers, list(described.providers)

    def __attempt(self, options: RunOptions | None, run: Callable[[Runner | Fallback], T]) -> T:
        def attempt(runner: Runner | Fallback) -> T:
            try:
                return run(runner)
            except Error as error:
                raise translated(error) from None

        runner = self._sess
        try:
            return attempt(runner)
        except Fail as error:
            return self.__retry(runner, error, options, attempt)

    def __retry(
        self,
        failed: Runner | Fallback,
        error: Fail,
        options: RunOptions | None,
        run: Callable[[Runner | Fallback], T],
    ) -> T:
        """If onnxruntime runs what Roost could not, the fault was no feed's: the model moves."""
        if (
            not overrides.fallback
            or isinstance(failed, Fallback)
            or (options and options.terminate)
        ):
            raise error
        try:
            with _falling_back:
                spare = self.__spare = self.__spare or Fallback(
                    self.__model(),
                    self.__requests,
                    failed.setup,
                    self._sess_options,
                    self._output_kind,
                )
            result = run(spare)
        except Error:
            raise error from None
        with _falling_back:
            if self._sess is failed:
                self.__warn_of(spare, error)
                self.__use(spare)
        return result

    def __warn_of(self, fallback: Fallback, cause: Error) -> None:
        name = self._model_path or fallback.metadata().graph_name
        provider = next(iter(fallback.describe().providers))
        engine = f"onnxruntime's {provider}"
        warnings.warn(
            f'"{name}" runs on {engine}, since Roost cannot run it: {cause}', stacklevel=4
        )
