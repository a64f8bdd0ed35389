#include "backends/cpu/expression/formula.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/expression/tile_evaluator.h"

namespace roost::cpu {
namespace {

/// Leaves a tile enough rows to use whole cache lines of a transposed load.
constexpr std::int64_t kTallTileColumns = 64;

}  // namespace

MatrixAccess bind_access(const Instruction& instruction, Symbols symbols, const Shape& shape,
                         const MatrixAxes& axes) {
  const Layout& layout = instruction.access.layout;
  const std::int64_t unit = instruction.opcode == Opcode::index ? 1 : bytes_of(instruction.dtype);
  const auto map_of = [&](const std::vector<int>& group) {
    IndexMap map;
    for (const int axis : group) {
      map.append(shape[axis], layout.strides[axis].evaluate(symbols) * unit);
    }
    return map;
  };
  return {.slot = instruction.access.slot,
          .offset = layout.offset.evaluate(symbols) * unit,
          .rows = map_of(axes.rows),
          .columns = map_of(axes.columns)};
}

bool varies_along(const Expression& expression, int axis) {
  return std::any_of(expression.code.begin(), expression.code.end(), [&](const Instruction& each) {
    const Dims& strides = each.access.layout.strides;
    return !strides.empty() && strides[axis] != 0;
  });
}

MatrixAxes MatrixAxes::split(std::size_t rank, std::size_t first_column) {
  MatrixAxes axes{std::vector<int>(first_column), std::vector<int>(rank - first_column)};
  std::iota(axes.rows.begin(), axes.rows.end(), 0);
  std::iota(axes.columns.begin(), axes.columns.end(), static_cast<int>(first_column));
  return axes;
}

Formula::Formula(const Expression& expression, Symbols symbols, const MatrixAxes& axes, Form form)
    : code_(translate(expression, symbols, form)) {
  const Shape shape = evaluate(expression.shape, symbols);
  for (const int axis : axes.rows) extent_.rows *= shape[axis];
  for (const int axis : axes.columns) extent_.columns *= shape[axis];
  for (const Instruction* instruction : code_.accesses) {
    const MatrixAccess& access =
        accesses_.emplace_back(bind_access(*instruction, symbols, shape, axes));
    transposes_ |= access.slot >= 0 && access.rows.stride() != 0 &&
                   std::abs(access.rows.stride()) < std::abs(access.columns.stride());
    repeats_indices_ |=
        access.slot < 0 && access.rows.stride() == 0 && access.columns.stride() != 0;
  }
  code_.accesses.clear();
}

const MatrixAccess* Formula::as_load() const {
  const bool is_load = operation_count() == 1 && code_.operations[0].kind == Operation::Kind::load;
  return is_load ? accesses_.data() : nullptr;
}

void Formula::write(const Frame& frame, const Tile& tile, MutableBlock to,
                    const Block& anchor) const {
  const auto [rows, columns] = tile.extent;
  if (rows == 0 || columns == 0) return;
  TileEvaluator evaluator(code_, accesses_, frame);
  if (!transposes_ && operation_count() == 1) return evaluator.run(tile, to, anchor);

  const std::int64_t width = std::min(
      columns, favours_tall_tiles() ? std::max(kTallTileColumns, kTileSize / rows) : kTileSize);
  const std::int64_t height = kTileSize / width;
  const auto anchor_use = std::find_if(
      code_.operations.begin(), code_.operations.end(),
      [](const Operation& operation) { return operation.kind == Operation::Kind::anchor; });
  const std::int64_t anchor_bytes =
      anchor_use == code_.operations.end() ? 0 : anchor_use->element_bytes;
  for (std::int64_t row = 0; row < rows; row += height) {
    for (std::int64_t column = 0; column < columns; column += width) {
      const Tile part{.row = tile.row + row * tile.row_step,
                      .column = tile.column + column,
                      .extent = {std::min(height, rows - row), std::min(width, columns - column)},
                      .row_step = tile.row_step};
      evaluator.run(part, to.from(row, column * element_bytes()),
                    anchor.from(row, column * anchor_bytes));
    }
  }
}

std::optional<Block> Formula::view(const Frame& frame, const Tile& tile) const {
  const MatrixAccess* access = as_load();
  if (access == nullptr || tile.extent.rows == 0 || tile.extent.columns == 0) return std::nullopt;
  const std::optional<Block> block = view_tile(*access, frame, tile, element_bytes());
  if (!block || (block->uniform && tile.extent.columns > 1)) return std::nullopt;
  return Block{block->data, block->pitch};
}

Block Formula::read(const Frame& frame, const Tile& tile, Scratch& scratch) const {
  if (const std::optional<Block> block = view(frame, tile)) return *block;
  const MutableBlock to = scratch.matrix(tile.extent, element_bytes());
  write(frame, tile, to);
  return to;
}

}  // namespace roost::cpu
