#include <cmath>
#include <numbers>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;
// Up to this length, one GEMM beats two smaller ones with a pass between them.
constexpr std::int64_t kDirectLength = 512;
// A matrix of this many rows and columns takes a quarter of a gigabyte.
constexpr std::int64_t kMaxPrimeFactor = 8192;

struct Complex {
  Value real;
  /// Absent means zero.
  std::optional<Value> imaginary;

  template <class Change>
  Complex each(Change change) const {
    return {change(real), imaginary ? std::optional(change(*imaginary)) : std::nullopt};
  }
};

template <class Multiply>
Complex times(const Complex& x, const Complex& y, Multiply multiply) {
  const Value real = multiply(x.real, y.real);
  const Value imaginary = multiply(x.real, y.imaginary.value());
  if (!x.imaginary) return {real, imaginary};
  return {real - multiply(*x.imaginary, y.imaginary.value()),
          imaginary + multiply(*x.imaginary, y.real)};
}

// exp(direction * 2 pi i * row * column / length)
Complex roots(Value like, const Dims& shape, std::int64_t length, int direction) {
  const Value steps = coordinate(like.graph(), shape, 0) * coordinate(like.graph(), shape, 1);
  const Value angle = cast(rem(steps, dim_like(steps, length)), DType::float64) *
                      (direction * kFullTurn / static_cast<double>(length));
  return {cast(cos(angle), like.dtype()), cast(sin(angle), like.dtype())};
}

// The first `bins` of the transform along the last axis. A long one is split as Cooley and Tukey
// do.
Complex transform(const Complex& x, std::int64_t length, std::int64_t bins, int direction) {
  auto rows = static_cast<std::int64_t>(std::sqrt(length));
  while (length % rows != 0) --rows;
  if (length <= kDirectLength || rows == 1) {
    if (length > kMaxPrimeFactor) {
      fail("a length with the prime factor {} is not supported", length);
    }
    return times(x, roots(x.real, {length, bins}, length, direction), matmul);
  }
  const std::int64_t columns = length / rows;
  const int axis = x.real.rank() - 1;
  const auto transposed = [](Value part) { return move_axis(part, -1, -2); };
  Complex y = x.each([&](Value part) {
    return transposed(reshape_axes(part, axis, axis + 1, {rows, columns}));
  });
  y = times(transform(y, rows, rows, direction), roots(x.real, {columns, rows}, length, direction),
            [](Value a, Value b) { return a * b; });
  y = transform(y.each(transposed), columns, columns, direction);
  return y.each(
      [&](Value part) { return slice(merge_axes(transposed(part), axis, axis + 2), -1, 0, bins); });
}

// The last axis holds a real part, or a real and an imaginary part.
Complex to_complex(Value x) {
  const std::int64_t parts = x.rank() < 2 ? 0 : x.guards().fix(x.dim(-1));
  if (parts != 1 && parts != 2) fail("the last axis of signal {} must be 1 or 2", shape_text(x));
  x = widen(x);
  return {pick(x, -1, 0), parts == 2 ? std::optional(pick(x, -1, 1)) : std::nullopt};
}

Value from_complex(const Complex& x) { return stack({x.real, x.imaginary.value()}, -1); }

Dim checked_length(Guards& guards, const Dim& length) {
  if (guards.less(length, 1) || guards.less(std::numeric_limits<std::int32_t>::max(), length)) {
    fail("{} is not a usable length", length.hint());
  }
  return length;
}

// The missing half of the spectrum mirrors the given one, whose inner bins therefore count twice.
Value real_inverse(const Complex& spectrum, std::int64_t length) {
  const Value bin = iota(spectrum.real.graph(), length);
  const Value once = equal(bin, 0) | equal(bin * 2, dim_like(bin, length));
  const Complex full = spectrum.each([&](Value part) {
    const Value half = pad_axis(part, -1, 0, length / 2 + 1 - part.dim(-1));
    return pad_axis(half, -1, 0, length - half.dim(-1)) * select(once, scalar_like(part, 1), 2);
  });
  return unsqueeze(transform(full, length, length, 1).real, -1);
}

Value dft(OpContext& op) {
  const Value input = op.input(0);
  const int axis = checked_axis(op.has_input(2) ? fixed_integer(op.input(2))
                                                : op.attribute("axis", op.opset() >= 20 ? -2 : 1),
                                input.rank());
  if (axis == input.rank() - 1) fail("the last axis holds the parts of a number, not a signal");
  const Complex x = to_complex(move_axis(input, axis, -2));
  const bool inverse = op.flag("inverse");
  const bool onesided = op.flag("onesided");
  const Dim natural = inverse && onesided ? (input.dim(axis) - 1) * 2 : input.dim(axis);
  const std::int64_t length = op.guards().fix(
      checked_length(op.guards(), op.has_input(1) ? fixed_dim(op.input(1)) : natural));
  const auto fitted = [&](Value part) { return pad_axis(part, -1, 0, length - part.dim(-1)); };
  const Value y =
      inverse && onesided
          ? real_inverse(x, length)
          : from_complex(transform(x.each(fitted), length, onesided ? length / 2 + 1 : length,
                                   inverse ? 1 : -1));
  return cast(move_axis(inverse ? y / static_cast<double>(length) : y, -2, axis), input.dtype());
}

Value stft(OpContext& op) {
  Guards& guards = op.guards();
  // PyTorch's exporters leave out the last axis of a real signal.
  const Value signal = op.input(0).rank() == 2 ? unsqueeze(op.input(0), 2) : op.input(0, 3);
  const Dim step = checked_length(guards, fixed_dim(op.input(1)));
  const Dim natural = op.has_input(2) ? op.input(2, 1).dim(0) : signal.dim(1);
  const std::int64_t length =
      guards.fix(checked_length(guards, op.has_input(3) ? fixed_dim(op.input(3)) : natural));
  if (op.has_input(2)) require_shape(op.input(2), {length}, "the window");
  if (guards.less(signal.dim(1), length)) {
    fail("signal {} is shorter than a frame of {}", shape_text(signal), length);
  }
  const Dim count = floor_div(signal.dim(1) - length, step) + 1;
  const Complex frames = to_complex(signal).each([&](Value part) {
    const Value rows = view(part, {{signal.dim(0), count, length}, {signal.dim(1), step, 1}, 0});
    return op.has_input(2) ? rows * cast(op.input(2), rows.dtype()) : rows;
  });
  const std::int64_t bins = op.flag("onesided", true) ? length / 2 + 1 : length;
  return cast(from_complex(transform(frames, length, bins, -1)), signal.dtype());
}

DType output_dtype(const OpContext& op) {
  return element_type(op.attribute("output_datatype", 1)).dtype;
}

Value cosine_window(const OpContext& op, double level, double first, double second) {
  const Dim size = fixed_shape(reshape(op.input(0), {1})).front();
  const Value position = iota(op.graph(), size, DType::float64);
  const Value angle =
      position * kFullTurn / dim_like(position, op.flag("periodic", true) ? size : size - 1);
  return cast(level - cos(angle) * first + cos(angle * 2) * second, output_dtype(op));
}

Value hann_window(OpContext& op) { return cosine_window(op, 0.5, 0.5, 0); }

Value blackman_window(OpContext& op) { return cosine_window(op, 0.42, 0.5, 0.08); }

Value hamming_window(OpContext& op) {
  if (op.opset() < 29) return cosine_window(op, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(op, op.attribute("alpha", 0.54F), op.attribute("beta", 0.46F), 0);
}

// A triangle for each mel bin, between corners that are evenly spaced in mels.
Value mel_weight_matrix(OpContext& op) {
  const auto number = [&](int index) { return cast(reshape(op.input(index), {}), DType::float64); };
  const auto to_mels = [](Value hertz) { return map(Function::log1p, hertz / 700); };
  const Dim bins = fixed_shape(reshape(op.input(0), {1})).front();
  const Dim length = checked_length(op.guards(), fixed_dim(op.input(1)));
  const Value step = (to_mels(number(4)) - to_mels(number(3))) / (number(0) + 2);
  const Value mels = iota(op.graph(), bins + 2, DType::float64) * step + to_mels(number(3));
  const Value corners = floor(map(Function::expm1, mels) * 700 * (number(1) + 1) / number(2));
  const Value left = slice(corners, 0, 0, bins);
  const Value peak = slice(corners, 0, 1, bins);
  const Value right = slice(corners, 0, 2, bins);
  const Value row = unsqueeze(iota(op.graph(), floor_div(length, 2) + 1, DType::float64), 1);
  const Value slope =
      select(less(row, peak), (row - left) / (peak - left), (right - row) / (right - peak));
  return cast(select(equal(row, peak), 1, maximum(slope, 0)), output_dtype(op));
}

}  // namespace

OpFamily signal_ops() {
  return {"Signals",
          {
              {"BlackmanWindow", 17, blackman_window},
              {"DFT", 17, dft, "A plan for each length, whose prime factors must be at most 8192."},
              {"HammingWindow", 17, hamming_window},
              {"HannWindow", 17, hann_window},
              {"MelWeightMatrix", 17, mel_weight_matrix},
              {"STFT", 17, stft,
               "A real signal may be `[batch, samples]`. A plan for each frame length, with the "
               "limit of DFT."},
          }};
}

}  // namespace roost::onnx
