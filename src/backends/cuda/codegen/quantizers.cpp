#include "backends/cuda/codegen/quantizers.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <optional>

namespace roost::cuda {
namespace {

constexpr double kLargestCode = 1 << 16;
// Within this, no remainder of a division that matters overflows or underflows.
constexpr double kLargestScale = 0x1p60;

class Quantizers {
 public:
  Quantizers(const std::vector<Instruction>& code, KernelWriter& writer)
      : code_(code), writer_(writer), calls_(code.size()) {
    for (const Instruction& instruction : code) sizes_.push_back(largest_size(instruction));
    const bool has_codes = std::ranges::any_of(code, [](const Instruction& x) {
      return x.dtype != DType::boolean &&
             (size_of(x.dtype) == 1 || (x.opcode == Opcode::anchor && x.dtype == DType::int32));
    });
    for (int at = 0; at < std::ssize(code); ++at) {
      if (applies(at, Function::cast) && is_integer(code[at].dtype)) quantize(at);
      if (code[at].dtype == DType::float32) dequantize(at);
      if (has_codes && (applies(at, Function::mul) || applies(at, Function::div))) {
        for (const int operand : code[at].operands) pass_at_launch(operand);
      }
    }
  }

  std::vector<std::string> calls() && { return std::move(calls_); }

 private:
  bool applies(int at, Function function) const {
    return code_[at].opcode == Opcode::apply && code_[at].function == function;
  }

  std::string argument(float number) {
    return fmt::format("__int_as_float({})", writer_.argument(std::bit_cast<std::int32_t>(number)));
  }

  // Each layer has scales and zero points of its own, and would else need a binary of its own.
  void pass_at_launch(int at) {
    const Instruction& number = code_[at];
    if (number.opcode == Opcode::literal && number.dtype == DType::float32 && calls_[at].empty()) {
      calls_[at] = argument(static_cast<float>(number.literal.real));
    }
  }

  // Steps over function(x, a zero point) to x, and gives the zero point's position.
  std::optional<int> peel_zero(int& at, Function function) const {
    const int outer = at;
    return peel(at, function) ? std::optional(code_[outer].operands[1]) : std::nullopt;
  }

  std::string zero_text(std::optional<int> zero) {
    if (!zero) return "0";
    pass_at_launch(*zero);
    return fmt::format("v{}", *zero);
  }

  // Infinite for what may not be finite.
  double largest_size(const Instruction& x) const {
    constexpr double kUnknown = std::numeric_limits<double>::infinity();
    if (!is_float(x.dtype)) return std::ldexp(1, 8 * static_cast<int>(size_of(x.dtype)));
    if (x.dtype != DType::float32) return kUnknown;
    double size = x.opcode == Opcode::literal ? std::abs(x.literal.real) : kUnknown;
    if (x.opcode == Opcode::apply) {
      const auto of = [&](int i) { return sizes_[x.operands[i]]; };
      switch (x.function) {
        case Function::cast:
        case Function::gelu: size = of(0); break;
        case Function::add:
        case Function::sub:
        case Function::min:
        case Function::max: size = of(0) + of(1); break;
        case Function::mul: size = of(0) * of(1); break;
        default: break;
      }
    }
    return size < kLargestScale ? size : kUnknown;
  }

  // Steps over function(x, a whole number that a code could be) to x.
  std::optional<int> peel(int& at, Function function) const {
    if (!applies(at, function) || code_[at].dtype != DType::float32) return std::nullopt;
    const Instruction& number = code_[code_[at].operands[1]];
    const double value = number.literal.real;
    if (number.opcode != Opcode::literal || !(std::abs(value) <= kLargestCode) ||
        value != std::trunc(value)) {
      return std::nullopt;
    }
    at = code_[at].operands[0];
    return static_cast<int>(value);
  }

  // The text of what a quantizer rounds, and whether that is surely finite.
  std::pair<std::string, bool> steps_at(int at) {
    std::pair plain = {fmt::format("v{}", at), std::isfinite(sizes_[at])};
    if (!applies(at, Function::div)) return plain;
    const std::vector<int>& x = code_[at].operands;
    const double scale = std::abs(code_[x[1]].literal.real);
    const bool is_moderate = scale >= 1 / kLargestScale && scale <= kLargestScale;
    if (code_[x[1]].opcode != Opcode::literal || !is_moderate) return plain;
    const bool is_finite = std::isfinite(sizes_[x[0]]);
    return {fmt::format("quantizer::div<{}>(v{}, v{}, {})", is_finite, x[0], x[1],
                        argument(1 / static_cast<float>(code_[x[1]].literal.real))),
            is_finite};
  }

  void quantize(int last) {
    int at = code_[last].operands[0];
    const std::optional<int> high = peel(at, Function::min);
    const std::optional<int> low = peel(at, Function::max);
    const std::optional<int> zero = peel_zero(at, Function::add);
    if (!high || !low || !applies(at, Function::round) || !holds(code_[last].dtype, *low, *high))
      return;
    const auto [steps, is_finite] = steps_at(code_[at].operands[0]);
    const std::string& counted = codes_[last] = fmt::format(
        "quantizer::Code<{}, {}, {}>({}, {})", *low, *high, is_finite, steps, zero_text(zero));
    calls_[last] = counted + ".as_integer()";
  }

  // From the lowest code to the highest, with that of NaN, which is 0.
  static bool holds(DType dtype, int low, int high) {
    const std::int64_t count = std::int64_t{1} << std::min<std::size_t>(8 * size_of(dtype), 32);
    const std::int64_t least = is_signed_integer(dtype) ? -count / 2 : 0;
    return least <= low && low <= 0 && high >= 0 && high < least + count;
  }

  void dequantize(int last) {
    int at = last;
    const std::optional<int> zero = peel_zero(at, Function::sub);
    if (!applies(at, Function::cast)) return;
    const int integer = code_[at].operands[0];
    if (const auto counted = codes_.find(integer); counted != codes_.end()) {
      calls_[last] = fmt::format("{}.less({})", counted->second, zero_text(zero));
    } else if (is_integer(code_[integer].dtype) && size_of(code_[integer].dtype) <= 2) {
      calls_[last] = fmt::format("quantizer::less(v{}, {})", integer, zero_text(zero));
    }
  }

  const std::vector<Instruction>& code_;
  KernelWriter& writer_;
  std::vector<double> sizes_;
  std::map<int, std::string> codes_;
  std::vector<std::string> calls_;
};

}  // namespace

std::vector<std::string> quantizer_calls(const std::vector<Instruction>& code,
                                         KernelWriter& writer) {
  return Quantizers(code, writer).calls();
}

}  // namespace roost::cuda
