#include "backends/cpu/expression/tile_evaluator.h"

#include <algorithm>
#include <atomic>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/expression/strided_copy.h"
#include "tensor/status.h"

namespace roost::cpu {
namespace {

using Kind = Operation::Kind;
using Run = IndexMap::Run;

/// The extra cache lines keep the tiles from falling on the same sets of the cache.
constexpr std::int64_t kScratchBytes = Formula::kTileSize * kBytes<double> + 320;

/// An operation on one row. It has nowhere to write if its result exists already.
struct RowCall {
  std::array<Block, Operation::kMostOperands> operands;
  std::byte* to = nullptr;
};

void call_loop(const Operation& operation, const Block* operands, MutableBlock to, Extent extent) {
  if (operation.loop == nullptr) return simd::run_chain(operation.links, operands, to, extent);
  operation.loop(operands, to, extent);
}

Run row_run(const IndexMap& rows, const Tile& tile, std::int64_t done) {
  const std::int64_t limit = tile.row_step == 1 || rows.is_linear() ? tile.extent.rows - done : 1;
  return rows.run(tile.row + done * tile.row_step, limit);
}

/// A part of a tile over which an access has constant strides.
struct Patch {
  std::int64_t row = 0;
  std::int64_t column = 0;
  Extent extent;
  std::int64_t offset = 0;
};

template <class Visit>
void for_each_patch(const MatrixAccess& access, const Tile& tile, const Visit& visit) {
  for (std::int64_t row = 0; row < tile.extent.rows;) {
    const Run down = row_run(access.rows, tile, row);
    access.columns.for_each_run(tile.column, tile.extent.columns,
                                [&](std::int64_t column, Run across) {
                                  visit(Patch{row,
                                              column,
                                              {down.length, across.length},
                                              access.offset + down.offset + across.offset});
                                });
    row += down.length;
  }
}

void load(const MatrixAccess& access, const std::byte* slot, const Tile& tile, MutableBlock to,
          std::int64_t bytes) {
  for_each_patch(access, tile, [&](const Patch& patch) {
    copy_strided(
        {slot + patch.offset, access.rows.stride() * tile.row_step, access.columns.stride()},
        to.from(patch.row, patch.column * bytes), patch.extent, bytes);
  });
}

void write_positions(const MatrixAccess& access, const Tile& tile, MutableBlock to) {
  const std::int64_t stride = access.columns.stride();
  for_each_patch(access, tile, [&](const Patch patch) {
    for (std::int64_t row = 0; row < patch.extent.rows; ++row) {
      const std::int64_t first = patch.offset + row * tile.row_step * access.rows.stride();
      std::byte* out = to.row(patch.row + row);
      for (std::int64_t column = 0; column < patch.extent.columns; ++column) {
        set_element(out, patch.column + column, first + column * stride);
      }
    }
  });
}

/// The first index that was out of range.
using Stray = std::optional<std::int64_t>;

[[gnu::noinline]] std::int64_t clamped(std::int64_t index, const GatherAxis& axis, Stray& stray) {
  const bool from_end = axis.check && axis.check->from_end && index < 0;
  const std::int64_t position = from_end ? index + axis.size : index;
  if (!stray && (position < 0 || position >= axis.size)) stray = index;
  return std::max<std::int64_t>(0, std::min(position, axis.size - 1));
}

bool is_below(std::int64_t index, std::int64_t size) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size);
}

Stray displace(const Block& offsets, const Block& indices, GatherAxis axis, MutableBlock to,
               Extent extent) {
  Stray stray;
  const std::int64_t size = axis.size;
  const std::int64_t stride = axis.stride_bytes;
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const RowReader<std::int64_t> offset(offsets, row);
    const RowReader<std::int64_t> index(indices, row);
    for (std::int64_t column = 0; column < extent.columns; ++column) {
      std::int64_t position = index[column];
      if (!is_below(position, size)) position = clamped(position, axis, stray);
      set_element(to.row(row), column, offset[column] + position * stride);
    }
  }
  return stray;
}

// The first thread to find a fault reports it.
void report(Fault& fault, std::int64_t index, std::int64_t size, const IndexCheck& check) {
  std::uint64_t none = 0;
  const std::uint64_t place = static_cast<std::uint64_t>(size) << Fault::kSiteBits | check.site;
  if (std::atomic_ref(fault.place).compare_exchange_strong(none, place)) fault.index = index;
}

template <class Bits>
void gather_row(Strided from, const std::byte* offsets, std::byte* to, std::int64_t count) {
#pragma GCC unroll 4
  for (std::int64_t index = 0; index < count; ++index, from.data += from.column_stride) {
    set_element(to, index, element<Bits>(from.data + element<std::int64_t>(offsets, index)));
  }
}

void gather(const MatrixAccess& access, const std::byte* slot, const Block& offsets,
            const Tile& tile, MutableBlock to, std::int64_t bytes) {
  const std::int64_t stride = access.columns.stride();
  for_each_patch(access, tile, [&](const Patch patch) {
    for (std::int64_t row = 0; row < patch.extent.rows; ++row) {
      const std::byte* from = slot + patch.offset + row * tile.row_step * access.rows.stride();
      const MutableBlock out = to.from(patch.row + row, patch.column * bytes);
      if (offsets.uniform) {
        const auto offset = element<std::int64_t>(offsets.row(patch.row + row));
        copy_strided({from + offset, 0, stride}, out, {1, patch.extent.columns}, bytes);
        continue;
      }
      const std::byte* steps = offsets.row(patch.row + row) + patch.column * kBytes<std::int64_t>;
      visit_bits(bytes, [&](auto bits) {
        gather_row<decltype(bits)>({from, 0, stride}, steps, out.data, patch.extent.columns);
      });
    }
  });
}

template <class Bits, class Index>
void take_row(Strided from, const std::byte* indices, const GatherAxis& axis, std::byte* to,
              std::int64_t count, Stray& stray) {
  const std::int64_t size = axis.size;
  const std::int64_t stride = axis.stride_bytes;
#pragma GCC unroll 4
  for (std::int64_t column = 0; column < count; ++column, from.data += from.column_stride) {
    std::int64_t position = element<Index>(indices, column);
    if (!is_below(position, size)) [[unlikely]] {
      position = clamped(position, axis, stray);
    }
    set_element(to, column, element<Bits>(from.data + position * stride));
  }
}

template <class Index>
Stray take(const MatrixAccess& access, const std::byte* slot, const Block& indices,
           const Operation& operation, const Tile& tile, MutableBlock to) {
  const GatherAxis& axis = operation.axis;
  const std::int64_t bytes = operation.element_bytes;
  Stray stray;
  for_each_patch(access, tile, [&](const Patch patch) {
    for (std::int64_t row = 0; row < patch.extent.rows; ++row) {
      Strided from{slot + patch.offset + row * tile.row_step * access.rows.stride(), 0,
                   access.columns.stride()};
      const MutableBlock out = to.from(patch.row + row, patch.column * bytes);
      const std::byte* own = indices.from(patch.row + row, patch.column * kBytes<Index>).data;
      if (indices.uniform) {
        from.data += clamped(element<Index>(own), axis, stray) * axis.stride_bytes;
        copy_strided(from, out, {1, patch.extent.columns}, bytes);
        continue;
      }
      visit_bits(bytes, [&](auto bits) {
        take_row<decltype(bits), Index>(from, own, axis, out.data, patch.extent.columns, stray);
      });
    }
  });
  return stray;
}

}  // namespace

std::optional<Block> view_tile(const MatrixAccess& access, const Frame& frame, const Tile& tile,
                               std::int64_t element_bytes) {
  const bool uniform = access.columns.stride() == 0 || tile.extent.columns == 1;
  if (!uniform && access.columns.stride() != element_bytes) return std::nullopt;
  const Run down = row_run(access.rows, tile, 0);
  const Run across = access.columns.run(tile.column, tile.extent.columns);
  if (down.length < tile.extent.rows || across.length < tile.extent.columns) return std::nullopt;
  return Block{frame.slots[access.slot] + access.offset + down.offset + across.offset,
               access.rows.stride() * tile.row_step, uniform};
}

TileEvaluator::TileEvaluator(const Code& code, std::span<const MatrixAccess> accesses,
                             const Frame& frame)
    : operations_(code.operations), accesses_(accesses), frame_(frame) {
  thread_local Scratch scratch;
  const std::int64_t tile_bytes = code.scratch_count * kScratchBytes;
  scratch_ =
      scratch.reserve(tile_bytes + std::ssize(operations_) * (kBytes<Block> + kBytes<RowCall>));
  results_ = reinterpret_cast<Block*>(scratch_ + tile_bytes);
}

void TileEvaluator::run(const Tile& tile, MutableBlock to, const Block& anchor) {
  if (tile.extent.rows == 1) return run_row(tile, to, anchor);
  for (std::size_t index = 0; index + 1 < operations_.size(); ++index) {
    const Operation& operation = operations_[index];
    if (const std::optional<Block> found = find(operation, tile, anchor)) {
      results_[index] = *found;
      continue;
    }
    Tile part = tile;
    part.extent = varying_extent(operation, tile);
    const MutableBlock out{
        scratch_ + operation.scratch * kScratchBytes,
        part.extent.rows == 1 ? 0 : part.extent.columns * operation.element_bytes};
    compute(operation, part, out);
    results_[index] = {out.data, out.pitch, part.extent.columns == 1};
  }
  const Operation& last = operations_.back();
  if (const std::optional<Block> found = find(last, tile, anchor)) {
    copy_block(*found, to, tile.extent, last.element_bytes);
  } else {
    compute(last, tile, to);
  }
}

// A short row, as in each step of a recurrent layer, would spend longer on the rules for blocks
// than on arithmetic. Blocks are set field by field, and all before the first loop runs: a
// processor that reads in one piece what was just written in several waits until all earlier work
// is done.
void TileEvaluator::run_row(const Tile& tile, MutableBlock to, const Block& anchor) {
  const auto set = [](Block& block, const std::byte* data, bool uniform) {
    block.data = data;
    block.pitch = 0;
    block.uniform = uniform;
  };
  const std::size_t count = operations_.size();
  auto* calls = reinterpret_cast<RowCall*>(results_ + count);
  for (std::size_t index = 0; index < count; ++index) {
    const Operation& operation = operations_[index];
    RowCall& call = calls[index];
    bool uniform = true;
    if (operation.kind == Kind::loop) {
      for (int i = 0; i < operation.operand_count; ++i) {
        const Block& operand = results_[operation.operands[i]];
        set(call.operands[i], operand.data, operand.uniform);
        uniform &= operand.uniform;
      }
    } else if (const std::optional<Block> found = find(operation, tile, anchor)) {
      set(results_[index], found->data, found->uniform);
      call.to = nullptr;
      continue;
    } else {
      uniform = varying_extent(operation, tile).columns == 1;
    }
    const bool is_last = index + 1 == count;
    call.to = is_last ? to.data : scratch_ + operation.scratch * kScratchBytes;
    set(results_[index], call.to, uniform && !is_last);
  }
  for (std::size_t index = 0; index < count; ++index) {
    const Operation& operation = operations_[index];
    const RowCall& call = calls[index];
    if (call.to == nullptr) continue;
    const Extent extent{1, results_[index].uniform ? 1 : tile.extent.columns};
    if (operation.kind == Kind::loop) {
      call_loop(operation, call.operands.data(), {call.to, 0}, extent);
    } else {
      compute(operation, {tile.row, tile.column, extent, tile.row_step}, {call.to, 0});
    }
  }
  if (calls[count - 1].to == nullptr) {
    copy_block(results_[count - 1], to, tile.extent, operations_.back().element_bytes);
  }
}

std::optional<Block> TileEvaluator::find(const Operation& operation, const Tile& tile,
                                         const Block& anchor) const {
  switch (operation.kind) {
    case Kind::literal: return Block{.data = operation.literal.data(), .uniform = true};
    case Kind::anchor: return anchor;
    case Kind::load:
      return view_tile(accesses_[operation.access], frame_, tile, operation.element_bytes);
    default: return std::nullopt;
  }
}

Extent TileEvaluator::varying_extent(const Operation& operation, const Tile& tile) const {
  bool same_rows = true;
  bool same_columns = true;
  if (operation.kind != Kind::loop && operation.kind != Kind::displace) {
    const MatrixAccess& access = accesses_[operation.access];
    same_rows =
        access.rows.stride() == 0 && row_run(access.rows, tile, 0).length == tile.extent.rows;
    same_columns =
        access.columns.stride() == 0 &&
        access.columns.run(tile.column, tile.extent.columns).length == tile.extent.columns;
  }
  for (int index = 0; index < operation.operand_count; ++index) {
    const Block& operand = results_[operation.operands[index]];
    same_rows &= operand.pitch == 0;
    same_columns &= operand.uniform;
  }
  return {same_rows ? 1 : tile.extent.rows, same_columns ? 1 : tile.extent.columns};
}

void TileEvaluator::compute(const Operation& operation, const Tile& tile, MutableBlock to) const {
  if (operation.kind == Kind::loop) return run_loop(operation, tile.extent, to);
  const Block& first = results_[operation.operands[0]];
  const GatherAxis& axis = operation.axis;
  const auto check = [&](const Stray& stray) {
    if (stray && axis.check && frame_.status != nullptr) {
      report(*frame_.status, *stray, axis.size, *axis.check);
    }
  };
  if (operation.kind == Kind::displace) {
    return check(displace(first, results_[operation.operands[1]], axis, to, tile.extent));
  }
  const MatrixAccess& access = accesses_[operation.access];
  if (operation.kind == Kind::index) return write_positions(access, tile, to);
  const std::byte* slot = frame_.slots[access.slot];
  if (operation.kind == Kind::load) return load(access, slot, tile, to, operation.element_bytes);
  if (operation.kind == Kind::gather) {
    return gather(access, slot, first, tile, to, operation.element_bytes);
  }
  const bool is_wide = operations_[operation.operands[0]].element_bytes == kBytes<std::int64_t>;
  check((is_wide ? take<std::int64_t> : take<std::int32_t>)(access, slot, first, operation, tile,
                                                            to));
}

// Rows that follow each other with no gap run as one, which fills the vectors when rows are short.
void TileEvaluator::run_loop(const Operation& operation, Extent extent, MutableBlock to) const {
  std::array<Block, Operation::kMostOperands> operands;
  bool gapless = extent.rows > 1 && to.pitch == extent.columns * operation.element_bytes;
  for (int index = 0; index < operation.operand_count; ++index) {
    const int source = operation.operands[index];
    const Block& operand = operands[index] = results_[source];
    const bool is_scalar = operand.uniform && operand.pitch == 0;
    gapless &= is_scalar || ((!operand.uniform || extent.columns == 1) &&
                             operand.pitch == extent.columns * operations_[source].element_bytes);
  }
  if (gapless) {
    for (Block& operand : std::span(operands).first(operation.operand_count))
      operand.uniform &= operand.pitch == 0;
    extent = {1, extent.rows * extent.columns};
  }
  call_loop(operation, operands.data(), to, extent);
}

}  // namespace roost::cpu
