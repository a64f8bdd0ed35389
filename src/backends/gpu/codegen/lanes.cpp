#include "backends/gpu/codegen/lanes.h"

#include <algorithm>

namespace roost::gpu {
namespace {

// The elements that an access really reads, which a broadcast makes few.
std::int64_t distinct_elements(const Layout& layout) {
  std::int64_t count = 1;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] != 0) count *= layout.shape[axis].hint();
  }
  return count;
}

}  // namespace

AxisGroups rows_and_columns(const Dims& shape) {
  const int rank = static_cast<int>(shape.size());
  const int last = std::max(rank - 1, 0);
  return {{0, last}, {last, rank}};
}

AxisGroups all_axes(const Expression& expression) {
  return {{0, static_cast<int>(expression.shape.size())}};
}

bool is_narrow_float(DType dtype) { return is_float(dtype) && size_of(dtype) < 4; }

int lanes_dividing(const Dim& size, int most) {
  while (most > 1 && !size.always_multiple_of(most)) most /= 2;
  return most;
}

int full_lanes(DType dtype) { return static_cast<int>(16 / size_of(dtype)); }

bool is_fixed(const Layout& layout) {
  const auto constant = [](const Dim& dim) { return dim.is_constant(); };
  return layout.offset.is_constant() &&
         std::all_of(layout.shape.begin(), layout.shape.end(), constant) &&
         std::all_of(layout.strides.begin(), layout.strides.end(), constant);
}

bool has_aligned_lines(const Layout& layout, DType dtype) {
  const auto piece = static_cast<std::int64_t>(16 / size_of(dtype));
  for (int axis = 0; axis + 1 < layout.rank(); ++axis) {
    if (!layout.strides[axis].always_multiple_of(piece)) return false;
  }
  return layout.strides.back() == 1 && layout.shape.back().always_multiple_of(piece) &&
         layout.offset.always_multiple_of(piece);
}

int preferred_lanes(const Expression& expression, DType stored) {
  int most = full_lanes(stored);
  int fewest = most;
  for (const Instruction& instruction : expression.code) {
    if (instruction.opcode != Opcode::load) continue;
    const Layout flat = instruction.access.layout.coalesced();
    if (flat.rank() == 0 || flat.strides.back() == 0) continue;
    most = std::max(most, full_lanes(instruction.dtype));
    fewest = std::min(fewest, full_lanes(instruction.dtype));
  }
  return std::min(most, 2 * fewest);
}

bool is_contiguous_along(const Expression& expression, AxisGroup axes) {
  const Layout* read = main_read(expression);
  if (read == nullptr) return false;
  const Layout along = read->axes(axes.begin, axes.end).coalesced();
  return along.rank() > 0 && along.strides.back() == 1;
}

const Layout* main_read(const Expression& expression) {
  const Layout* largest = nullptr;
  for (const Instruction& instruction : expression.code) {
    if (instruction.opcode != Opcode::load) continue;
    const Layout& layout = instruction.access.layout;
    if (largest == nullptr || distinct_elements(layout) > distinct_elements(*largest)) {
      largest = &layout;
    }
  }
  return largest;
}

std::optional<Transposition> find_transposition(const Expression& expression) {
  constexpr std::int64_t kSmallest = 8;
  const Layout* read = main_read(expression);
  if (read == nullptr) return std::nullopt;
  const Layout flat = read->coalesced();
  if (element_count(flat.shape).hint() == 0 || flat.rank() < 2) return std::nullopt;
  if (flat.strides.back() == 0 || flat.strides.back() == 1) return std::nullopt;
  for (int axis = flat.rank() - 1; axis-- > 0;) {
    if (flat.strides[axis] == 1 && flat.shape[axis].hint() >= kSmallest) {
      return Transposition{flat.shape[axis],
                           element_count(std::span(flat.shape).subspan(axis + 1))};
    }
  }
  return std::nullopt;
}

}  // namespace roost::gpu
