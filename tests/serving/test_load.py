"""Many clients at once, against a real `roost serve`."""

import asyncio

import numpy as np
import pytest

import serving as bench
from serving_support import Endpoint

REQUESTS = 20_000


@pytest.mark.parametrize("max_batch", [1, 32], ids=["unbatched", "batched"])
def test_no_answer_is_wrong_crossed_or_lost(device, max_batch, tmp_path):
    model = bench.write_model("tiny", tmp_path)
    requests = bench.distinct_requests("tiny", REQUESTS)
    _, expected = bench.run_directly(model, device, requests)
    with bench.server(model, device, max_batch) as address:
        _, answers = asyncio.run(bench.send(address, "tiny", requests, clients=64))
        server = Endpoint(int(address.split(":")[1]))
        assert server.metric("roost_requests_total") == REQUESTS
        assert server.metric("roost_requests_total", status="200") == REQUESTS
        assert (server.metric("roost_batch_requests_count") < REQUESTS) == (max_batch > 1)
    np.testing.assert_allclose(answers, expected, atol=bench.TOLERANCE)
