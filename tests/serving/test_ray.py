"""Ray Data and Ray Serve, on a real local Ray."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from ray import serve

import embed_parquet
import roost.ray
from roost import serving
from serving_support import LOOKUP, TABLE, Endpoint, triton, triton_inputs
from support import assert_same

FILES, ROWS_PER_FILE = 8, embed_parquet.BATCH_SIZE
ROWS = FILES * ROWS_PER_FILE
WORDS = ["birds", "tide", "bread", "moon", "table", "bank", "autumn", "virus", "rises", "slowly"]


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        roost.ray.init(num_cpus=3, num_gpus=0)
        yield ray.get_runtime_context().gcs_address
        ray.shutdown()


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    """A folder of Parquet files, and the embeddings that one process gives, in the order of ids."""
    folder, rng = tmp_path_factory.mktemp("texts"), np.random.default_rng(0)
    embedder, embeddings = embed_parquet.Embedder("text"), []
    for first in range(0, ROWS, ROWS_PER_FILE):
        ids = np.arange(first, first + ROWS_PER_FILE)
        batch = {"id": ids, "text": [f"{i} {' '.join(rng.choice(WORDS, i % 7))}" for i in ids]}
        pq.write_table(pa.table(batch), folder / f"{first}.parquet")
        embeddings.append(embedder(batch)["embedding"])
    return folder, np.concatenate(embeddings)


def assert_each_row_once(folder, expected):
    table = pq.read_table(folder).sort_by("id")
    assert table["id"].to_pylist() == list(range(ROWS))
    # Batches may be cut elsewhere, and so padded to other lengths.
    np.testing.assert_allclose(table["embedding"].to_pylist(), expected, atol=1e-5)


def test_a_local_ray_keeps_to_loopback_and_has_no_dashboard(cluster):
    assert cluster.startswith("127.0.0.1:")
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in ray._private.worker.global_worker.node.all_processes


def test_the_predictor_feeds_columns_and_keeps_the_others(cluster):
    ids = np.random.default_rng(0).integers(0, 10, (100, 3))
    dataset = ray.data.from_arrow(pa.table({"row": range(100), "ids": ids.tolist()}))
    rows = dataset.map_batches(
        roost.ray.Predictor,
        fn_constructor_args=[LOOKUP],
        fn_constructor_kwargs={"outputs": ["rows"]},
        batch_size=16,
        compute=ray.data.ActorPoolStrategy(size=1),
    ).take_all()
    assert sorted(row["row"] for row in rows) == list(range(100))
    for row in rows:
        assert row.keys() == {"row", "rows"}
        assert_same(row["rows"], TABLE[ids[row["row"]]])


def test_the_predictor_names_a_column_of_uneven_lists():
    uneven = np.array([np.array([1]), np.array([1, 2])], object)
    with pytest.raises(roost.Error, match=r'"ids" has rows of shapes \[1\] and \[2\]'):
        roost.ray.Predictor(LOOKUP)({"ids": uneven})


@pytest.mark.parametrize("joins", [False, True], ids=["its own Ray", "a given address"])
def test_the_example_equals_one_process(cluster, texts, joins, tmp_path):
    source, expected = texts
    command = [sys.executable, embed_parquet.__file__, source, tmp_path / "out", "--workers", "2"]
    address = ["--address", cluster] if joins else []
    finished = subprocess.run([*command, *address], capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr
    assert_each_row_once(tmp_path / "out", expected)


def test_no_row_is_lost_or_doubled_when_a_worker_is_killed_halfway(cluster, texts, tmp_path):
    source, expected = texts
    batches, killed = tmp_path / "batches", tmp_path / "killed"

    class Mortal(embed_parquet.Embedder):
        def __call__(self, batch):
            result = super().__call__(batch)
            with batches.open("a") as log:
                log.write(f"{os.getpid()}\n")
            if len(batches.read_text().split()) >= FILES // 2:
                try:
                    killed.touch(exist_ok=False)
                except FileExistsError:
                    return result
                os.kill(os.getpid(), signal.SIGKILL)
            return result

    dataset = ray.data.read_parquet(str(source), override_num_blocks=FILES)
    embed_parquet.embed_dataset(dataset, "text", 2, Mortal).write_parquet(str(tmp_path / "out"))
    workers = batches.read_text().split()
    assert killed.exists() and len(workers) > FILES and len(set(workers)) >= 2
    assert_each_row_once(tmp_path / "out", expected)


def test_the_deployment_answers_tritonclient(cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Endpoint(free.getsockname()[1])
    path = Path(tmp_path, "lookup.onnx")
    path.write_bytes(LOOKUP)
    options = serving.Options(token="sesame", max_batch=8)
    token = {"Authorization": "Bearer sesame"}
    serve.start(http_options={"host": "127.0.0.1", "port": server.port})
    try:
        serve.run(roost.ray.deployment({"lookup": path}, options, num_replicas=2))
        feed = {"ids": np.array([[1, 9, 4], [0, 0, 2]])}
        expected = roost.Session(LOOKUP, "cpu").run(feed)["sums"].numpy()
        with server.triton() as client:
            assert client.is_server_ready()
            assert client.get_model_metadata("lookup", headers=token)["name"] == "lookup"
            for binary in [True, False] * 5:
                outputs = [triton.InferRequestedOutput("sums", binary)]
                inputs = triton_inputs(feed, binary)
                # A copy, because tritonclient writes its own headers into these.
                result = client.infer("lookup", inputs, outputs=outputs, headers=dict(token))
                assert_same(result.as_numpy("sums"), expected)
        assert server.look_up([[1]]).status == 401
        assert server.look_up([[99]], token).status == 400
    finally:
        serve.shutdown()
