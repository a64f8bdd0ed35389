"""`roost serve`, as a process."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import roost
from roost._cli import main, serve
from roost._extras import EXTRAS
from serving_support import (
    INFER,
    LOOKUP,
    PATIENCE,
    TABLE,
    Endpoint,
    grpc_inputs,
    lookup_message,
    read_reply,
    wait_until,
)
from support import assert_same, run_python


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lookup.onnx").write_bytes(LOOKUP)
    np.savez("right.npz", ids=np.ones((2, 3), np.int64))
    np.savez("wrong.npz", ids=np.ones((2, 3, 4), np.int64))


def refuses_connections(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) != 0


def test_sigterm_finishes_the_requests_that_were_accepted():
    models = ["lookup.onnx", "other=lookup.onnx", "--warmup", "other=right.npz"]
    command = [sys.executable, "-m", "roost", "serve", *models, "--port", "0"]
    token = {"Authorization": "Bearer sesame"}
    environment = {"PYTHONPATH": str(Path(roost.__file__).parents[1]), "ROOST_TOKEN": "sesame"}
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE) as process:
        try:
            ready = process.stdout.readline().decode()
            assert ready.startswith("Ready at http://127.0.0.1:")
            server = Endpoint(int(ready.split(":")[2]))
            assert server.call("/v2/models/other").status == 401
            assert server.call("/v2/models/other", headers=token).status == 200

            body = json.dumps(lookup_message([[5]])).encode()
            with server.connect() as connection:
                connection.request("POST", INFER, body[:9], {**token, "Content-Length": len(body)})
                held = b'roost_requests_held{model="lookup"} 1'
                wait_until(lambda: held in server.call("/metrics", headers=token).body)
                process.send_signal(signal.SIGTERM)
                wait_until(lambda: refuses_connections(server))
                connection.send(body[9:])
                assert_same(read_reply(connection).array(), TABLE[None, None, 5])
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_grpc_may_have_a_port_of_its_own():
    command = [sys.executable, "-m", "roost", "serve", "lookup.onnx", "--port=0", "--grpc-port=0"]
    environment = os.environ | {"PYTHONPATH": str(Path(roost.__file__).parents[1])}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            _, port = re.findall(r"127\.0\.0\.1:(\d+)", process.stdout.readline())
            with Endpoint(int(port)).grpc() as client:
                result = client.infer("lookup", grpc_inputs(ids=np.int64([[5]])))
                assert_same(result.as_numpy("sums"), TABLE[None, 5])
                process.send_signal(signal.SIGTERM)
                assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("absent.onnx", "absent.onnx"),
        ("lookup.onnx ./lookup.onnx", 'two models are named "lookup"'),
        ("lookup.onnx --warmup right.npz", "is not NAME=FILE"),
        ("lookup.onnx --warmup lookup=absent.npz", "cannot read --warmup absent.npz"),
        ("lookup.onnx --warmup lookup=wrong.npz", 'cannot warm up "lookup"'),
        ("lookup.onnx --max-queue 0", "max_queue is a positive number"),
        ("lookup.onnx --port 70000", "cannot listen"),
    ],
)
def test_a_mistake_ends_it_with_the_cause(arguments, cause, capsys, monkeypatch):
    # A mistake that went unnoticed would otherwise be served for ever.
    monkeypatch.setattr(serve, "print", lambda *_, **__: pytest.fail("it is ready"), raising=False)
    assert main(["serve", "--port", "0", *arguments.split()]) == 1
    assert cause in capsys.readouterr().err


def test_a_port_that_is_taken_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "lookup.onnx", "--port", str(port)]) == 1
    assert f"cannot listen on 127.0.0.1, port {port}" in capsys.readouterr().err


def test_without_the_extra_it_says_how_to_get_it():
    hide = "import sys; sys.modules['uvicorn'] = None; import roost.__main__"
    finished = run_python("-c", hide, "serve", "lookup.onnx")
    fix = EXTRAS["serve"].fix
    assert finished.stderr == f"roost: uvicorn is not installed; get it with: {fix}\n"


def test_the_fix_for_an_extra_names_its_packages_and_not_roost():
    tomllib = pytest.importorskip("tomllib", reason="Python has it from 3.11 on")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = project["optional-dependencies"]
    declared["ray"] = [each for each in declared["ray"] if each != "roost[serve]"] + declared[
        "serve"
    ]
    for name, extra in EXTRAS.items():
        assert shlex.split(extra.fix) == ["pip", "install", *declared[name]]


def test_doctor_lists_the_extras(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    main(["doctor", "--json"])
    extras = json.loads(capsys.readouterr().out)["extras"]
    fixes = {check["name"]: check["fix"] for check in extras}
    assert fixes == {"chat": None, "serve": None, "ray": EXTRAS["ray"].fix}
