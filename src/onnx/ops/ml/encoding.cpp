#include "onnx/ops/ml/encoding.h"

#include <cmath>
#include <numeric>

#include "onnx/ops/ml/search.h"
#include "tensor/device_state.h"

namespace roost::onnx {
namespace {

template <class Element>
Tensor as_tensor(std::span<const Element> list) {
  if constexpr (std::is_same_v<Element, std::string>) {
    return string_tensor({list.begin(), list.end()}, {std::ssize(list)});
  } else {
    return tensor(list.data(), dtype_of<Element>(), {std::ssize(list)}, host_device());
  }
}

/// The keys or the values, from whichever attribute has them.
Tensor side_of(const NodeView& node, const std::string& side) {
  if (node.has_attribute(side + "_tensor")) {
    return node.attribute<StoredTensor>(side + "_tensor").load().reshape({-1});
  }
  for (const auto& [ending, dtype] : {std::pair("_strings", DType::string),
                                      {"_int64s", DType::int64},
                                      {"_floats", DType::float32}}) {
    if (node.has_attribute(side + ending)) return list_tensor(node, side + ending, dtype);
  }
  fail("it has no {}", side);
}

Tensor with_default(const NodeView& node, const Tensor& values) {
  const DType dtype = values.dtype();
  std::optional<Tensor> given;
  if (node.has_attribute("default_tensor")) {
    given = node.attribute<StoredTensor>("default_tensor").load();
    if (given->dtype() != dtype || given->size() != 1) {
      fail("default_tensor must be one {}, as the values are", name_of(dtype));
    }
  }
  if (dtype == DType::string) {
    Names texts = values.strings();
    texts.emplace_back(given ? given->strings().front()
                             : node.attribute("default_string", "_Unused"));
    return as_tensor<std::string>(texts);
  }
  Scalar fallback = is_float(dtype) ? Scalar::of_real(node.attribute("default_float", -0.0F))
                                    : Scalar::of_integer(node.attribute("default_int64", -1));
  if (given) fallback = load_scalar(dtype, given->bytes().data());
  std::vector<std::byte> bytes(values.bytes().begin(), values.bytes().end());
  bytes.resize(bytes.size() + size_of(dtype));
  store_scalar(dtype, fallback, &bytes[bytes.size() - size_of(dtype)]);
  return tensor(bytes.data(), dtype, {values.size() + 1}, host_device());
}

Encoding stated_encoding(const NodeView& node, DType input) {
  const auto either_way = [&](const Tensor& strings, const Tensor& integers) {
    return input == DType::string ? Encoding{strings, integers} : Encoding{integers, strings};
  };
  if (node.node().op_type == "CategoryMapper") {
    return either_way(list_tensor(node, "cats_strings", DType::string),
                      list_tensor(node, "cats_int64s", DType::int64));
  }
  if (!node.has_attribute("classes_strings"))
    return {side_of(node, "keys"), side_of(node, "values")};
  const Tensor classes = list_tensor(node, "classes_strings", DType::string);
  Ints positions(classes.size());
  std::iota(positions.begin(), positions.end(), 0);
  return either_way(classes, as_tensor<std::int64_t>(positions));
}

}  // namespace

Tensor list_tensor(const NodeView& node, std::string_view name, DType dtype) {
  if (dtype == DType::string) return as_tensor(node.list<std::string>(name));
  return is_float(dtype) ? as_tensor(node.list<float>(name))
                         : as_tensor(node.list<std::int64_t>(name));
}

Encoding encoding_of(const NodeView& node, DType input) {
  const Encoding stated = stated_encoding(node, input);
  if (stated.keys.size() != stated.values.size()) {
    fail("it has {} keys, but {} values", stated.keys.size(), stated.values.size());
  }
  if (stated.keys.dtype() != input) {
    fail("its keys are {}, but its input is {}", name_of(stated.keys.dtype()), name_of(input));
  }
  return {stated.keys, with_default(node, stated.values)};
}

bool encodes_strings(const NodeView& node) {
  for (const char* name : {"keys_tensor", "values_tensor"}) {
    if (node.has_attribute(name) &&
        node.attribute<StoredTensor>(name).type->dtype == DType::string) {
      return true;
    }
  }
  return node.has_attribute("keys_strings") || node.has_attribute("values_strings") ||
         node.has_attribute("classes_strings");
}

std::vector<std::int64_t> lookup_keys(const Tensor& numbers) {
  const DType dtype = numbers.dtype();
  const std::byte* data = numbers.bytes().data();
  std::vector<std::int64_t> keys(numbers.size());
  for (std::int64_t& key : keys) {
    const Scalar number = load_scalar(dtype, data);
    data += size_of(dtype);
    if (!is_float(dtype)) {
      key = number.integer;
    } else if (std::isnan(number.real)) {
      key = kKeyOfNan;
    } else {
      key = ordered_key(number.real, dtype == DType::float64 ? dtype : DType::float32);
    }
  }
  return keys;
}

}  // namespace roost::onnx
