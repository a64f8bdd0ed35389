#pragma once

#include <cstdint>
#include <string>

namespace roost::vulkan {

/// Every device that Roost opens has these, so shaders may count on them.
constexpr int kUsualThreads = 256;
constexpr int kLeastSharedBytes = 32 * 1024;

/// Which extension multiplies 16 x 16 tiles of float16. Tests have plain code stand in for one.
enum class Matrices : std::uint8_t { none, khr, nv, emulated };

/// What shaders are planned for.
struct Target {
  /// Stands for the device and its driver, in the disk cache.
  std::string identity;
  /// How many threads can shuffle values; 1 if that count is not fixed.
  int subgroup = 1;
  /// Whether pipelines ask for full subgroups, by whose numbers threads are then counted.
  bool full_subgroups = false;
  /// Of a workgroup.
  int most_threads = 0;
  int shared_bytes = 0;
  /// Along one axis of a dispatch.
  std::uint32_t most_groups = 0;
  /// How many workgroups keep the device busy. An estimate, where the driver does not tell.
  int cores = 0;
  /// Whether long unrolled loops repay their compiling, which on a software device they do not.
  bool unrolls = true;
  Matrices matrices = Matrices::none;
  bool float64 = false;
  bool int64_atomics = false;
  /// The widths of float, as a mask of 16, 32 and 64, for which a shader may ask that NaN, infinity
  /// and signed zeros be kept.
  unsigned special_value_widths = 0;
  /// Whether it may ask that float32 keep subnormals.
  bool keeps_subnormals = false;
  /// Whether a shader may ask that conversions to float16 round to even, and keep subnormals.
  bool rounds_float16 = false;

  /// The threads that multiply one tile together.
  int warp() const { return matrices == Matrices::emulated ? 32 : subgroup; }
};

}  // namespace roost::vulkan
