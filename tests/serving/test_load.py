"""Many clients at once, against a real `roost serve`."""

import pytest

import serving as bench
from serving_load import send_all
from serving_support import Endpoint

REQUESTS = 20_000


@pytest.mark.parametrize("max_batch", [1, 32], ids=["unbatched", "batched"])
@pytest.mark.parametrize("protocol", bench.PROTOCOLS.values(), ids=bench.PROTOCOLS)
def test_no_answer_is_wrong_crossed_or_lost(device, protocol, max_batch, tmp_path):
    work = bench.Workload(*bench.two_layers("tiny", tmp_path, REQUESTS), device)
    _, expected = bench.run_directly(work)
    with bench.serve(work, max_batch) as process:
        load = send_all(protocol, process.port, bench.encode(protocol, work), clients=64)
        server = Endpoint(process.port)
        assert server.metric("roost_requests_total") == REQUESTS
        assert server.metric("roost_requests_total", status="200") == REQUESTS
        assert (server.metric("roost_batch_requests_count") < REQUESTS) == (max_batch > 1)
    bench.check(protocol, load, expected, work.precision)
