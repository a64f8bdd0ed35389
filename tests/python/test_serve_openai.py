"""OpenAI's routes, with its own client."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import roost
from generation_support import CONTEXT, write_chat_model
from serving_support import LOOKUP, PATIENCE, served, wait_until

openai = pytest.importorskip("openai")
# Its client marks plain completions so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning")

HELLO = [{"role": "user", "content": "Hello"}]


def client_for(port, key="none"):
    return openai.OpenAI(
        base_url=f"http://127.0.0.1:{port}/v1",
        api_key=key,
        max_retries=0,
        timeout=PATIENCE,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-1.5"
    write_chat_model(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return roost.LanguageModel(folder, "cpu", max_streams=8)


@pytest.fixture(scope="module")
def server(model):
    with served({"tiny": model, "lookup": roost.Session(LOOKUP, "cpu")}) as server:
        yield server


@pytest.fixture
def client(server):
    with client_for(server.port) as client:
        yield client


def test_models_are_listed_beside_those_of_kserve(server, client):
    assert [each.id for each in client.models.list()] == ["tiny"]
    assert client.models.retrieve("tiny").max_model_len == CONTEXT
    assert server.look_up([[1]]).status == 200


def test_a_chat_completion(model, client):
    options = {"max_tokens": 20, "temperature": 0.8, "top_p": 0.9, "seed": 5}
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    expected = model.chat(HELLO, **options)
    text = "".join(expected)
    for messages in (HELLO, parts):
        answer = client.chat.completions.create(model="tiny", messages=messages, **options)
        [choice] = answer.choices
        assert (choice.message.role, choice.message.content) == ("assistant", text)
        assert (answer.object, choice.finish_reason) == ("chat.completion", expected.finish_reason)
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (22, expected.completion_tokens)
    assert usage.prompt_tokens_details.cached_tokens == 16


def test_a_streamed_chat_completion_ends_with_its_usage(model, client):
    *chunks, last = client.chat.completions.create(
        model="tiny",
        messages=HELLO,
        max_completion_tokens=30,
        stream=True,
        stream_options={"include_usage": True},
    )
    choices = [chunk.choices[0] for chunk in chunks]
    text = "".join(model.chat(HELLO, max_tokens=30))
    assert "".join(choice.delta.content for choice in choices) == text
    assert choices[0].delta.role == "assistant"
    assert [choice.finish_reason for choice in choices] == [*[None] * (len(choices) - 1), "length"]
    assert (last.choices, last.usage.total_tokens) == ([], 52)


def test_completions_of_text_and_of_tokens(model, client):
    for prompt, given in [("Once", "Once"), ("Once", ["Once"]), ([5, 6], [5, 6]), ([5], [[5]])]:
        answer = client.completions.create(model="tiny", prompt=given)
        assert answer.choices[0].text == "".join(model.complete(prompt, max_tokens=16))
    text = "".join(model.complete("Once", max_tokens=40))
    stop = next(each for each in text[8:] if each.isascii())
    stream = client.completions.create(
        model="tiny", prompt="Once", max_tokens=40, stop=[stop], stream=True
    )
    choices = [chunk.choices[0] for chunk in stream]
    assert "".join(choice.text for choice in choices) == text[: text.index(stop)]
    assert choices[-1].finish_reason == "stop"


def test_clients_at_once_get_their_own_answers(model, client):
    def ask(number):
        stream = client.completions.create(model="tiny", prompt=str(number), stream=True)
        return "".join(chunk.choices[0].text for chunk in stream)

    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(ask, range(16)))
    assert answers == ["".join(model.complete(str(number), max_tokens=16)) for number in range(16)]


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_stream(folder, stream):
    model = roost.LanguageModel(folder, "cpu", max_streams=1)
    # These keep the engine busy for as long as the test likes.
    ahead = [model.generate([1], stop_tokens=[]) for _ in range(1000)]
    body = json.dumps({"model": "tiny", "prompt": "Hello", "stream": stream})
    with served({"tiny": model}) as server:
        with server.connect() as connection:
            connection.request("POST", "/v1/completions", body)
            wait_until(lambda: server.metric("roost_requests_held") == 1)
        wait_until(lambda: server.metric("roost_requests_held") == 0)
        ahead.clear()
        list(model.generate([1], max_tokens=1))
        assert server.metric("roost_generation_streams_waiting") == 0
    # Each prompt that started had one token, and made some.
    assert model.stats()["prompt_tokens"] <= model.stats()["generated_tokens"] // (CONTEXT - 1) + 3


def test_a_full_queue_is_refused(folder):
    model = roost.LanguageModel(folder, "cpu", max_streams=1)
    ahead = [model.generate([1], stop_tokens=[]) for _ in range(1000)]
    with served({"tiny": model}, max_queue=1) as server, ThreadPoolExecutor(2) as threads:
        request = "/v1/completions", {"model": "tiny", "prompt": "Hello"}
        held = [threads.submit(server.call, *request) for _ in range(2)]
        wait_until(lambda: server.metric("roost_requests_held") == 2)
        assert server.call(*request).status == 503
        ahead.clear()
        assert [each.result().status for each in held] == [200, 200]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"messages": [{"role": "user", "content": "a" * CONTEXT}]}, "context holds"),
        ({"messages": []}, "messages are a list"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"max_tokens": 2**70}, "max_tokens"),
        ({"n": 2}, '"n"'),
        ({"presence_penalty": 0.5}, "presence_penalty"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
    ],
)
def test_a_bad_request_gets_openais_error(client, changes, message):
    request = {"model": "tiny", "messages": HELLO, "stream": True} | changes
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(**request)
    assert message in raised.value.body["message"]


def test_other_refusals(server, client):
    with pytest.raises(openai.NotFoundError, match="no language model is named"):
        client.completions.create(model="lookup", prompt="Hello")
    for path, body, status in [
        ("/v1/embeddings", b"{}", 404),
        ("/v1/completions", None, 405),
        ("/v1/completions", b'{"model": "\xff"}', 400),
        ("/v1/completions", b'{"a":' + b"[" * 100_000, 400),
        ("/v1/completions", b" " * (2**20 + 1), 413),
    ]:
        reply = server.call(path, body)
        assert (reply.status, reply.json()["error"]["type"]) == (status, "invalid_request_error")


def test_roost_serve_takes_a_folder_and_a_token(folder):
    command = [sys.executable, "-m", "roost", "serve", f"{folder}/", "--port=0", "--device=cpu"]
    environment = {"PYTHONPATH": str(Path(roost.__file__).parents[1]), "ROOST_TOKEN": "sesame"}
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            port = re.search(r":(\d+): tiny-1.5 on cpu", process.stdout.readline())[1]
            with pytest.raises(openai.AuthenticationError):
                client_for(port).models.list()
            answer = client_for(port, "sesame").completions.create(model="tiny-1.5", prompt="a")
            assert answer.usage.prompt_tokens == 1
        finally:
            process.terminate()
    assert process.returncode == 0
