// Ops that take strings one by one.
#include "runtime/host_ops/strings.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "runtime/host_ops/host_ops.h"
#include "tensor/scalar.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost::segments {
namespace {

struct Pairs {
  Shape shape;
  onnx::Names first;
  onnx::Names second;
};

onnx::Names broadcast_strings(const Tensor& x, const Shape& shape) {
  Shape strides(shape.size());
  const std::size_t added = shape.size() - x.shape().size();
  for (std::size_t axis = added; axis < shape.size(); ++axis) {
    const std::int64_t size = x.shape()[axis - added];
    if (size != 1 && size != shape[axis]) {
      fail("shape {} does not broadcast to {}", to_string(x.shape()), to_string(shape));
    }
    strides[axis] = size == 1 ? 0 : x.strides()[axis - added];
  }
  check_room(shape);
  std::size_t characters = 0;
  for (const std::string& text : x.strings()) characters += text.size();
  check_room(shape, x.size() == 0 ? 0 : characters * (element_count(shape) / x.size()));
  return strided_view(x, shape, strides, 0).strings();
}

Pairs broadcast_pairs(const HostContext& op) {
  const Tensor a = op.tensor(0);
  const Tensor b = op.tensor(1);
  Shape shape(std::max(a.shape().size(), b.shape().size()), 1);
  for (const Shape* own : {&a.shape(), &b.shape()}) {
    std::transform(own->rbegin(), own->rend(), shape.rbegin(), shape.rbegin(),
                   [](std::int64_t size, std::int64_t other) { return other == 1 ? size : other; });
  }
  return {shape, broadcast_strings(a, shape), broadcast_strings(b, shape)};
}

Data equal_strings(const HostContext& op) {
  const Pairs pairs = broadcast_pairs(op);
  std::vector<std::uint8_t> same(pairs.first.size());
  for (std::size_t i = 0; i < same.size(); ++i) same[i] = pairs.first[i] == pairs.second[i] ? 1 : 0;
  return {{tensor(same.data(), DType::boolean, pairs.shape, host_device())}};
}

Data concat_strings(const HostContext& op) {
  Pairs pairs = broadcast_pairs(op);
  for (std::size_t i = 0; i < pairs.first.size(); ++i) pairs.first[i] += pairs.second[i];
  return {{string_tensor(std::move(pairs.first), pairs.shape)}};
}

// As Python's str.split: with no delimiter, runs of white space divide, and give no empty part.
onnx::Names split_text(std::string_view text, std::string_view delimiter,
                       std::int64_t most_splits) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r";
  onnx::Names parts;
  for (;;) {
    if (delimiter.empty()) {
      text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
      if (text.empty()) return parts;
    }
    std::size_t end = delimiter.empty() ? text.find_first_of(kSpaces) : text.find(delimiter);
    if (std::ssize(parts) == most_splits) end = std::string_view::npos;
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + delimiter.size());
  }
}

Data split_strings(const HostContext& op) {
  const Tensor x = op.tensor(0);
  std::vector<onnx::Names> rows;
  onnx::Ints counts;
  for (const std::string& text : x.strings()) {
    rows.push_back(split_text(text, op.attribute("delimiter", ""), op.attribute("maxsplit", -1)));
    counts.push_back(std::ssize(rows.back()));
  }
  Shape shape = x.shape();
  shape.push_back(counts.empty() ? 0 : *std::max_element(counts.begin(), counts.end()));
  check_room(shape);
  onnx::Names parts;
  for (onnx::Names& row : rows) {
    row.resize(shape.back());
    parts.insert(parts.end(), row.begin(), row.end());
  }
  return {{string_tensor(std::move(parts), shape)},
          {tensor(counts.data(), DType::int64, x.shape(), host_device())}};
}

// The shortest text that reads back as the same number.
std::string number_text(DType dtype, Scalar number) {
  if (dtype == DType::uint64) return std::to_string(static_cast<std::uint64_t>(number.integer));
  if (!is_float(dtype)) return std::to_string(number.integer);
  if (std::isnan(number.real)) return "NaN";
  if (std::isinf(number.real)) return number.real < 0 ? "-INF" : "INF";
  return dtype == DType::float64 ? fmt::format("{}", number.real)
                                 : fmt::format("{}", static_cast<float>(number.real));
}

template <class Number>
std::optional<Number> parse(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

Scalar text_number(DType dtype, std::string_view text) {
  if (is_integer(dtype)) {
    if (const auto whole = parse<std::int64_t>(text)) return Scalar::of_integer(*whole);
    if (const auto whole = parse<std::uint64_t>(text)) {
      return Scalar::of_integer(static_cast<std::int64_t>(*whole));
    }
  }
  const std::optional<double> real = parse<double>(text);
  if (!real) fail("\"{}\" is not a number", text);
  return Scalar::of_real(*real);
}

Data cast_to(const HostContext& op) {
  return {{converted(op.read(0), onnx::element_type(op.attribute<std::int64_t>("to")))}};
}

Data cast_like(const HostContext& op) {
  const onnx::ElementType* type = op.input(1).type;
  return {
      {converted(op.read(0), type != nullptr ? *type : onnx::element_type(op.tensor(1).dtype()))}};
}

Data constant_strings(const HostContext& op) {
  if (op.has_attribute("value")) return {{op.attribute<onnx::StoredTensor>("value").load()}};
  if (op.has_attribute("value_string")) {
    return {{string_tensor({op.attribute<std::string>("value_string")}, {})}};
  }
  const auto& list = op.attribute<onnx::Names>("value_strings");
  return {{string_tensor(list, {std::ssize(list)})}};
}

}  // namespace

std::span<const std::string_view> texts_of(const Tensor& strings) {
  if (strings.dtype() != DType::string) fail("it takes strings, not {}", name_of(strings.dtype()));
  return {reinterpret_cast<const std::string_view*>(strings.bytes().data()),
          static_cast<std::size_t>(strings.size())};
}

Tensor tensor_of(std::span<const std::string_view> texts, const Shape& shape) {
  std::size_t characters = 0;
  for (const std::string_view text : texts) characters += text.size();
  check_room(shape, characters);
  return string_tensor({texts.begin(), texts.end()}, shape);
}

// Strings are not counted in the memory in use, and each node could double them.
void check_room(const Shape& shape, std::size_t characters) {
  constexpr std::size_t kMostBytes = std::size_t{1} << 30U;
  const std::size_t most = std::min(host_device().memory_limit().value_or(kMostBytes), kMostBytes);
  if (element_count(shape) * sizeof(std::string) + characters > most) {
    fail("strings of shape {} would take over {} bytes", to_string(shape), most);
  }
}

Tensor picked(const Tensor& list, std::span<const std::int64_t> positions, const Shape& shape) {
  if (list.dtype() == DType::string) {
    const std::span all = texts_of(list);
    std::vector<std::string_view> texts;
    for (const std::int64_t position : positions) texts.push_back(all[position]);
    return tensor_of(texts, shape);
  }
  const std::size_t size = size_of(list.dtype());
  const std::byte* all = list.bytes().data();
  std::vector<std::byte> bytes(positions.size() * size);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    std::copy_n(all + positions[i] * size, size, &bytes[i * size]);
  }
  return tensor(bytes.data(), list.dtype(), shape, host_device());
}

Tensor converted(const Tensor& x, const onnx::ElementType& type) {
  if (x.dtype() == type.dtype) return x;
  if (type.dtype == DType::string) {
    check_room(x.shape());
    onnx::Names texts;
    const std::byte* data = x.bytes().data();
    for (std::int64_t i = 0; i < x.size(); ++i) {
      texts.push_back(
          number_text(x.dtype(), load_scalar(x.dtype(), data + i * size_of(x.dtype()))));
    }
    return string_tensor(std::move(texts), x.shape());
  }
  if (type.widened || type.small_float) fail("strings cannot be cast to {}", type.name);
  const std::byte* from = x.bytes().data();
  std::vector<std::byte> numbers(x.size() * size_of(type.dtype));
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const Scalar number = x.dtype() == DType::string
                              ? text_number(type.dtype, texts_of(x)[i])
                              : load_scalar(x.dtype(), from + i * size_of(x.dtype()));
    store_scalar(type.dtype, number, &numbers[i * size_of(type.dtype)]);
  }
  return tensor(numbers.data(), type.dtype, x.shape(), host_device());
}

std::vector<HostOp> host_string_ops() {
  return {
      {"Cast", cast_to},        {"CastLike", cast_like},          {"Constant", constant_strings},
      {"Equal", equal_strings}, {"StringConcat", concat_strings}, {"StringSplit", split_strings},
  };
}

}  // namespace roost::segments
