#include "backends/gpu/families/weight_codes.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/gpu/families/operands.h"
#include "graph/quantized/operands.h"
#include "graph/quantized/weight_codes.h"
#include "tensor/narrow_floats.h"

namespace roost::gpu {
namespace {

// Kernels take scales in the type that they compute in, whose subnormals would lose them.
bool fit_in(Value scales, DType dtype) {
  if (scales.dtype() == dtype) return true;
  constexpr double kError = 0x1p-8;
  const auto size = [](Value x) { return map(Function::abs, x); };
  const Value error = size(cast(cast(scales, dtype), scales.dtype()) - scales);
  const Value all = reduce(less_equal(error, size(scales) * kError), Reduction::min, {0, 1});
  return fixed_dims(all).front() != 0;
}

std::optional<Factor> dequantized_weights(Value node) {
  const std::int64_t block = node.input(0).dim(-1).always_multiple_of(128) ? 128 : 32;
  std::optional<Factor> codes = weight_codes(node, block);
  if (!codes || !fit_in(codes->scales.value(), node.dtype())) return std::nullopt;
  codes->scales = cast(*codes->scales, node.dtype());
  if (codes->zero_points) codes->zero_points = cast(*codes->zero_points, node.dtype());
  return codes;
}

// With blocks of zeros added; nothing if the lines need none.
std::optional<Factor> in_whole_pieces(const Factor& codes) {
  constexpr std::int64_t kPieceBits = 128;
  const CodeFormat& format = codes.format.value();
  const std::int64_t multiple = kPieceBits / std::gcd(format.block * format.bits, kPieceBits);
  const std::int64_t blocks = codes.scales.value().dim(0).hint();
  if (blocks % multiple == 0) return std::nullopt;
  return with_parts(codes, [&](Value part) {
    return padded(part, 0, part.dim(0).hint() / blocks * (blocks / multiple + 1) * multiple);
  });
}

// Whether each column is contiguous, and follows the one before.
bool lies_in_lines(Value x) { return layout_of(x).permuted(Axes{1, 0}).is_dense(); }

template <class Bits>
std::string listed(std::span<const float> numbers, Bits bits_of) {
  std::vector<std::uint32_t> words(numbers.size());
  std::ranges::transform(numbers, words.begin(), bits_of);
  return fmt::format("{:#x}u", fmt::join(words, "u, "));
}

}  // namespace

bool has_lines_of_codes(Value node) {
  return is_weight_only_matmul(node) && has_work(node) && size_of(node.dtype()) >= 2 &&
         node.dtype() != DType::float64 && node.as<MatMul>()->b_format.value().block % 16 == 0 &&
         std::ranges::all_of(std::span(node.node().inputs).subspan(1),
                             [](Value x) { return is_weight(x) && lies_in_lines(x); });
}

std::optional<Value> with_weight_codes(Value node) {
  if (node.as<MatMul>() == nullptr) return std::nullopt;
  const std::optional<Factor> codes = has_lines_of_codes(node)
                                          ? in_whole_pieces(ContractionOperands(node.node()).b)
                                          : dequantized_weights(node);
  if (!codes) return std::nullopt;
  // Only plain constants are known to a decomposition as packed.
  const auto in_lines = [&](Value part) {
    const Value lines = copy(move_axis(part, 0, 1));
    return move_axis(constant(node.graph(), node.graph().evaluate({lines}).front()), 0, 1);
  };
  return times_codes(node, with_parts(*codes, in_lines));
}

int scale_run(const CodeFormat& format) { return static_cast<int>(std::gcd(format.block, 64)); }

void write_codes(KernelWriter& writer, const Step& step, bool in_fragments) {
  const BasicFactor<Expression> b = ContractionOperands(step).b;
  const CodeFormat& format = b.format.value();
  const Expression& scales = b.scales.value();
  writer.define("kBits", format.bits);
  writer.define("kBlock", format.block);
  writer.define("kScaleRun", scale_run(format));
  writer.flag("kHasZeros", b.zero_points.has_value());
  writer.flag("kHasCodebook", format.codebook.has_value());
  writer.flag("kInFragments", in_fragments);
  writer.pointer("codes", {.slot = b.values.as_load()->slot, .in_fragments = in_fragments},
                 DType::uint8);
  writer.pointer("scales", {scales.as_load()->slot}, step.dtype);
  writer.pointer("zeros", {b.zero_points.value_or(scales).as_load()->slot}, step.dtype);
  if (!format.codebook) return;
  writer.define("CODEBOOK",
                listed(*format.codebook, [](float x) { return std::bit_cast<std::uint32_t>(x); }));
  writer.define("HALF_CODEBOOK", listed(*format.codebook, Float16::narrow));
}

}  // namespace roost::gpu
