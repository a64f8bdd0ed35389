"""The CUDA kernels of the benchmark's graphs compile, which needs NVRTC and no GPU."""

import shutil

import numpy as np
import pytest

import models
import race
import roost
from roost._testing import compile_for_cuda

# llama-1b is left out: it has llama-135m's ops, and 2.5 GB of weights.
GRAPHS = [*race.ENCODERS, "llama-135m"]


@pytest.fixture(scope="module", params=GRAPHS)
def workload(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("race")
    yield request.param, roost.Session(models.write(request.param, folder), "cpu")
    shutil.rmtree(folder)


def decoder_step(session):
    pasts = {
        info.name: np.zeros((1, info.shape[1], race.PROMPT, info.shape[3]), info.dtype)
        for info in session.inputs
        if info.name.startswith("past")
    }
    token, mask = np.array([[race.PROMPT]]), np.ones((1, race.PROMPT + 1), np.int64)
    return {"input_ids": token, "position_ids": token, "attention_mask": mask, **pasts}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_kernels_compile(workload, architecture):
    name, session = workload
    if name in race.ENCODERS:
        feeds = [race.encoder_feed(name, batch, "float16", seed=0) for batch in (1, 32)]
    else:
        feeds = [decoder_step(session)]
    for feed in feeds:
        kernels = compile_for_cuda(session, feed, architecture)
        assert len(kernels) > 10
        assert all(kernels)
