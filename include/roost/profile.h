#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "roost/tensor.h"

namespace roost {

/// What a run does with one feed, and what that costs.
struct Profile {
  struct Input {
    std::string name;
    DType dtype = DType::float32;
    Shape shape;
    /// The shapes that the plan serves, such as "[s0, 3]".
    std::string symbolic_shape;
    /// Other elements get another plan.
    bool fixed = false;
  };

  /// Of one that a loop repeats inside its segment, the figures are those of all the trips.
  struct Kernel {
    /// What it computes: "Conv + add + max -> float16 [1, 56, 56, 64]".
    std::string operation;
    /// How the back end does it.
    std::string description;
    /// The model's nodes that it computes.
    std::vector<std::string> nodes;
    /// What it reads and writes, with each element counted once.
    std::int64_t bytes = 0;
    /// A multiply-add counts as two, and any other function of an element as one.
    std::int64_t operations = 0;
    /// For one run. Absent if the profile is not timed, or the back end cannot time kernels.
    std::optional<double> seconds;
    /// The time that the roofline allows; there whenever `seconds` is.
    std::optional<double> floor_seconds;
    /// Whether the operations set that floor, and not the bytes.
    bool compute_bound = false;

    /// How many times its floor it takes. Caches and algorithms that save work can bring it
    /// below 1.
    std::optional<double> distance() const;
  };

  /// A result that lies in the arena from the kernel that writes it to the last that reads it.
  struct Temporary {
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
    /// Positions among the segment's kernels.
    int first_kernel = 0;
    int last_kernel = 0;
  };

  struct Arena {
    std::int64_t bytes = 0;
    /// The most that is live at once, which no packing can beat.
    std::int64_t peak_bytes = 0;
    std::vector<Temporary> temporaries;
  };

  /// Kernels that run with no word from the host. One that runs again, as a loop's body does, is
  /// described and timed as it first ran.
  struct Segment {
    /// Empty if it is the whole model.
    std::string title;
    std::string device;
    std::int64_t runs = 1;
    std::vector<Input> inputs;
    /// How many of the inputs grow in place when they are fed back.
    int growing_inputs = 0;
    /// A feed that fails one gets another plan.
    std::vector<std::string> guards;
    std::vector<Kernel> kernels;
    Arena arena;
    /// As the plan's constants hold them, before the back end packs them.
    std::int64_t weight_bytes = 0;
  };

  /// A tensor that crosses between devices, or that the host reads where it lies.
  struct Transfer {
    /// Empty for the weights, which cross once and not in each run.
    std::string name;
    std::string source;
    std::string destination;
    /// Each time.
    std::int64_t bytes = 0;
    std::string reason;
    std::int64_t count = 1;
    /// How many segments came before it first took place.
    int position = 0;
  };

  /// A node that the host runs between segments.
  struct HostNode {
    std::string label;
    std::int64_t count = 1;
    /// As a Transfer's.
    int position = 0;
  };

  /// Measured on the device, once in a process: a large copy, and a large GEMM of each type.
  struct Roofline {
    double bytes_per_second = 0;
    std::map<DType, double> operations_per_second;
  };

  std::string device;
  /// In the order in which they first ran.
  std::vector<Segment> segments;
  std::vector<Transfer> transfers;
  std::vector<HostNode> host_nodes;
  /// Of the Session's device; absent if no kernel was timed there.
  std::optional<Roofline> roofline;

  /// The time in all kernels of one run, if all were timed. The host's work is not in it.
  std::optional<double> seconds() const;
};

/// The text that Session::explain gives.
std::string to_string(const Profile& profile);

}  // namespace roost
