"""The Vulkan devices of the `device` fixture, and which tests each of them runs.

A software driver compiles and runs shaders slowly, so a plain run of pytest gives each device only
the tests that matter most to it. `--all-vulkan` runs the rest.
"""

import functools
import re
from dataclasses import dataclass, field

import roost
from roost import _testing

TENSORS = "test_tensor.py|test_device.py|test_dlpack.py|test_vulkan.py"
CACHE = "test_decoders.py::test_(a_bad_token|warming_up)"
SHADERS = "test_vulkan_shaders.py::(?!test_every_tile)"
GENERATION = "test_generation.py::test_streams.*GroupQueryAttention.in.float16"
CODES = "reads_the_codes.*(int2_by16|nf4).*-float16"
TUNED = "test_kernels_(attention|conv|matmul|norm|pool).py"
LIMITS = "test_more_than_the_device_has|test_exit_with_work_in_flight|test_the_child_of_a_fork"


@dataclass(frozen=True)
class VulkanDevice:
    # Regular expressions for test ids.
    usually: str
    at_most: str
    # How it differs from the machine's first device.
    differences: dict = field(default_factory=dict, hash=False)

    def runs(self, test, everything):
        pattern = f"{self.usually}|{self.at_most}" if everything else self.usually
        return bool(re.search(pattern, test))


DEVICES = {
    "vulkan": VulkanDevice(
        f"{TENSORS}|{CACHE}|{SHADERS}|{LIMITS}|{GENERATION}|test_cases.py.*optimized|one_short_batch"
        "|test_loops.py.*(odd|rounds.*1025|swap)|into_a_concat.*(split.*float16|dense.*exact)"
        "|test_gated_layers.py.*(SwiGLU.*float16|odd.half.*float32|interleaved.*float16)"
        "|of_the_scores.*cap,.where-exact"
        "|stay_packed_on_every|test_convolutions.*shape0-1-False-256|hand_each_other"
        f"|{CODES}|widened_integers|would_fold|names_the_node|test_causal_attention.py.*few.queries"
        "|dequantized_weights_stay_packed.*int4-512.*False-True"
        "|test_decode_attention.py.*edges|plain_sum.*4096",
        ".",
    ),
    # A discrete card that has no more than Roost requires.
    "vulkan_staged": VulkanDevice(
        f"{TENSORS}|{CACHE}|test_c_api|four_at_a_time",
        "test_(cases|kernels_movement|session|vulkan_shaders)|one_past",
        {"staged": True, "modest": True},
    ),
    "vulkan_matrices": VulkanDevice(
        f"{SHADERS}.*float16|{CODES}",
        f"{TUNED}.*float16|test_kernels_attention.py|test_causal_attention.py.*float16|a_first_conv|test_every_tile|test_gated_layers.py.*float16|{GENERATION}"
        "|reads_the_codes.*-float16|odd_lengths|tile_of_codes",
        {"emulated_matrices": True},
    ),
}


@functools.cache
def open_device(name):
    """Its name in Roost. Raises an Error with the cause if there is no Vulkan here."""
    roost.device("vulkan")
    differences = DEVICES[name].differences
    return _testing.add_vulkan_device(**differences) if differences else "vulkan"
