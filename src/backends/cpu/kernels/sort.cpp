#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <vector>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/kernels/ordered.h"
#include "backends/cpu/kernels/result.h"

namespace roost::cpu {
namespace {

/// An unsigned number with the value's place in the order. Zeros tie, and so do NaNs, at the top.
template <class T>
std::uint64_t key_of(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Bits kSign = ~(~Bits{0} >> 1U);
  const auto bits = std::bit_cast<Bits>(value);
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return ~Bits{0};
    return bits < kSign ? bits + kSign : -bits;
  } else {
    return std::is_signed_v<T> ? bits ^ kSign : bits;
  }
}

struct Entry {
  std::uint64_t key = 0;
  std::int64_t position = 0;
};

/// A stable sort by key, a byte at a time. Bytes in which no keys differ take no pass.
void sort_entries(std::vector<Entry>& entries, std::vector<Entry>& spare) {
  constexpr std::size_t kFewestForRadix = 64;
  if (entries.size() < kFewestForRadix) {
    return std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
      return a.key != b.key ? a.key < b.key : a.position < b.position;
    });
  }
  std::uint64_t differing = 0;
  for (const Entry& entry : entries) differing |= entry.key ^ entries.front().key;
  spare.resize(entries.size());
  for (unsigned shift = 0; shift < 64; shift += 8) {
    const auto digit = [shift](std::uint64_t key) { return key >> shift & 0xFFU; };
    if (digit(differing) == 0) continue;
    std::array<std::size_t, 257> starts{};
    for (const Entry& entry : entries) ++starts[digit(entry.key) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const Entry& entry : entries) spare[starts[digit(entry.key)]++] = entry;
    entries.swap(spare);
  }
}

class SortKernel final : public Kernel {
 public:
  SortKernel(const StepBinding& binding, Sort op)
      : flip_(op.descending ? ~std::uint64_t{0} : 0),
        dtype_(binding.step.inputs[0].dtype()),
        input_(binding.step.inputs[0], binding.symbols, MatrixAxes::last(binding.step.shape.size()),
               Form::lanes),
        result_(Result::by_rows(binding)) {}

  void run(const RunContext& context) const override {
    const Extent whole = input_.extent();
    const Tiling tiling(whole, {kTaskElements / whole.columns, whole.columns});
    parallel_for(context.threads, tiling.count(),
                 [&](std::int64_t task) { sort_tile(context, tiling[task]); });
  }

  std::string describe() const override { return "radix sort by rows"; }

 private:
  void sort_tile(const Frame& frame, const Tile& tile) const {
    thread_local Scratch input_scratch;
    thread_local Scratch result_scratch;
    const Block from = input_.read(frame, tile, input_scratch);
    const MutableBlock to = result_.staging(frame, tile, result_scratch);
    std::vector<Entry> entries(tile.extent.columns);
    std::vector<Entry> spare;
    for (std::int64_t row = 0; row < tile.extent.rows; ++row) {
      visit_lane(dtype_, [&](auto lane) {
        for (std::int64_t column = 0; column < tile.extent.columns; ++column) {
          entries[column] = {key_of(element<decltype(lane)>(from.row(row), column)) ^ flip_,
                             column};
        }
      });
      sort_entries(entries, spare);
      for (std::int64_t column = 0; column < tile.extent.columns; ++column) {
        set_element(to.row(row), column, entries[column].position);
      }
    }
    result_.store(frame, tile, to);
  }

  std::uint64_t flip_;
  DType dtype_;
  Formula input_;
  Result result_;
};

}  // namespace

KernelPtr bind_sort(const StepBinding& binding) {
  return std::make_unique<SortKernel>(binding, std::get<Sort>(binding.step.op));
}

}  // namespace roost::cpu
