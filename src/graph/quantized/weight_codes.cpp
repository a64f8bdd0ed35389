#include "graph/quantized/weight_codes.h"

#include "graph/quantized/integer_range.h"
#include "graph/quantized/operands.h"

namespace roost {
namespace {

/// How many neighbours along the depth share an element of this matrix, which is a view.
std::int64_t repeats_along_depth(Value x) {
  const Layout outer = layout_of(x);
  if (outer.strides[0] == 0) return x.dim(0).hint();
  // Blocks are a broadcast, whose axes a second view merges.
  const Layout inner = layout_of(under_view(x));
  if (inner.rank() != 3 || outer.offset != 0) return 1;
  const Dims dense = Layout::dense(inner.shape).strides;
  if (inner.strides[1] == 0 && outer.strides == Dims{dense[1], 1} && x.dim(1) == inner.shape[2])
    return inner.shape[1].hint();
  if (inner.strides[2] == 0 && outer.strides == Dims{1, dense[0]}) return inner.shape[2].hint();
  return 1;
}

/// The fewest bits that hold the codes and the zero points, as signed or not as they are.
int bits_for(const std::vector<Factor>& columns) {
  IntegerRange range;
  for (const Factor& x : columns)
    range = range.with(range_of(x.values)).with(range_of(x.zero_points.value()));
  const bool is_signed = columns[0].values.dtype() == DType::int8;
  for (const int bits : {2, 4}) {
    const std::int64_t low = is_signed ? -(1 << (bits - 1)) : 0;
    if (range.within({low, low + (1 << bits) - 1})) return bits;
  }
  return 8;
}

/// One byte for each code becomes fields of bytes.
Factor packed(const Factor& x, int bits, std::int64_t block) {
  const bool is_signed = x.values.dtype() == DType::int8;
  const int middle = 1 << (bits - 1);
  const auto as_unsigned = [&](Value part) {
    return is_signed ? bitcast(part, DType::uint8) + middle : part;
  };
  const Dim blocks = ceil_div(x.values.dim(0), block);
  const auto per_block = [&](Value part) {
    return map(Function::copy, slice(part, 0, 0, blocks, block));
  };
  const int fields = 8 / bits;
  const Value codes = padded(as_unsigned(x.values), 0, blocks * block);
  const auto field = [&](int index) {
    return slice(codes, 0, index, blocks * (block / fields), fields);
  };
  Factor result = field(0);
  for (int index = 1; index < fields; ++index)
    result.values = result.values | map(Function::shift_left, field(index), index * bits);
  result.scales = per_block(x.scales.value());
  result.zero_points = as_unsigned(per_block(x.zero_points.value()));
  return result;
}

}  // namespace

std::optional<Factor> weight_codes(Value node, std::int64_t column_block) {
  if (node.as<MatMul>() == nullptr || !is_plain_contraction(node) || node.rank() != 2 ||
      node.node().constant || !node.input(1).node().constant || node.dtype() == DType::float64) {
    return std::nullopt;
  }
  const Value weights = node.input(1);
  if (element_count(weights.shape()).hint() == 0) return std::nullopt;
  const std::vector<Factor> columns = codes_under_columns(weights);
  if (columns.empty()) return std::nullopt;
  const std::int64_t depth = weights.dim(0).hint();
  const std::int64_t repeats = repeats_along_depth(columns[0].scales.value());
  const int bits = bits_for(columns);
  const std::int64_t per_word = kWordBits / bits;
  if (column_block == 0) column_block = (depth + per_word - 1) / per_word * per_word;
  const std::int64_t block = repeats >= depth ? column_block : repeats;
  if (block * bits % kWordBits != 0) return std::nullopt;

  Values codes;
  Values scales;
  Values zeros;
  bool is_symmetric = true;
  for (const Factor& x : columns) {
    for (const Value part : {x.scales.value(), x.zero_points.value()}) {
      const std::int64_t own = repeats_along_depth(part);
      if (own != repeats && own < depth) return std::nullopt;
    }
    const std::int64_t middle = x.values.dtype() == DType::int8 ? 0 : 1 << (bits - 1);
    is_symmetric &= range_of(x.zero_points.value()) == IntegerRange{middle, middle};
    const Factor part = packed(x, bits, block);
    codes.push_back(part.values);
    scales.push_back(part.scales.value());
    zeros.push_back(part.zero_points.value());
  }
  Factor b = concat(codes, 1);
  b.format = CodeFormat{bits, block, 1 << (bits - 1)};
  b.scales = concat(scales, 1);
  if (!is_symmetric) b.zero_points = concat(zeros, 1);
  return b;
}

Value times_codes(Value node, const Factor& codes) {
  const Dim depth = codes.values.dim(0) * codes.format.value().codes_per_element();
  return contract(MatMul{}, padded(node.input(0), 1, depth), codes, node.dtype(), node.shape());
}

}  // namespace roost
