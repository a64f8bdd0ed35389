#include "onnx/reader/tensors.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "onnx/limits.h"
#include "onnx/reader/fields.h"
#include "onnx/reader/pages.h"
#include "tensor/fail.h"
#include "tensor/scalar.h"
#include "tensor/tensor_state.h"

namespace roost::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors little-endian");

struct TensorFields {
  std::string name;
  Shape shape;
  std::int64_t element_code = 0;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  Ints integers;
  Names strings;
  bool is_external = false;
  std::map<std::string, std::string> external;
};

TensorFields read_fields(std::string_view message) {
  TensorFields tensor;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: field.append_to(tensor.shape); break;
      case 2: tensor.element_code = field.integer(); break;
      case 4: field.append_to(tensor.floats); break;
      case 5:  // int32_data, int64_data and uint64_data
      case 7:
      case 11: field.append_to(tensor.integers); break;
      case 6: tensor.strings.push_back(field.text()); break;
      case 8: tensor.name = field.text(); break;
      case 9: tensor.raw = field.bytes(); break;
      case 10: field.append_to(tensor.doubles); break;
      case 13: tensor.external.insert(read_entry(field.bytes())); break;
      case 14: tensor.is_external = field.integer() == 1; break;
      default: break;
    }
  }
  return tensor;
}

// Small enough that its size in bits fits, and so do the strides of an empty tensor.
std::int64_t checked_count(const Shape& shape) {
  if (shape.size() > kMaxRank) fail("it has {} axes; the limit is {}", shape.size(), kMaxRank);
  constexpr std::int64_t kLimit = std::numeric_limits<std::int64_t>::max() / 64;
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative size", to_string(shape));
    if (size > kLimit / count) fail("the size of shape {} overflows", to_string(shape));
    empty = empty || size == 0;
    count *= std::max<std::int64_t>(size, 1);
  }
  return empty ? 0 : count;
}

template <class Element>
Bytes own(std::vector<Element> elements) {
  const auto owner = std::make_shared<const std::vector<Element>>(std::move(elements));
  return {{reinterpret_cast<const char*>(owner->data()), owner->size() * sizeof(Element)}, owner};
}

std::optional<std::uint64_t> external_number(const TensorFields& tensor, const std::string& key) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return std::nullopt;
  const std::string& text = found->second;
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("the {} of its external data, \"{}\", is not a count of bytes", key, text);
  }
  return number;
}

// Each integer holds one element, or one byte of packed 2-bit or 4-bit elements.
Bytes narrow_integers(const Ints& integers, int bits) {
  const int width = 8 % bits == 0 ? 8 : bits;
  std::vector<std::uint8_t> bytes((integers.size() * width + 7) / 8);
  for (std::size_t i = 0; i < integers.size(); ++i) {
    if (width % 8 == 0) {
      std::memcpy(&bytes[i * width / 8], &integers[i], width / 8);
      continue;
    }
    for (int bit = 0; bit < width; ++bit) {
      const std::size_t at = i * width + bit;
      bytes[at / 8] |= ((integers[i] >> bit) & 1) << (at % 8);
    }
  }
  return own(std::move(bytes));
}

// The elements as raw_data would hold them.
StoredBytes stored_bytes(TensorFields& tensor, const ElementType& type, std::uint64_t size,
                         Source& source) {
  if (tensor.is_external) {
    const auto location = tensor.external.find("location");
    if (location == tensor.external.end()) fail("its external data has no location");
    // A length of 0 is one that was not stated.
    const std::uint64_t length = external_number(tensor, "length").value_or(0);
    return source.external(location->second, external_number(tensor, "offset").value_or(0),
                           length == 0 ? size : length);
  }
  if (tensor.raw) return source.raw_data(*tensor.raw);
  if (type.dtype == DType::float32 && !type.widened) {
    return StoredBytes::of(own(std::move(tensor.floats)));
  }
  if (type.dtype == DType::float64) return StoredBytes::of(own(std::move(tensor.doubles)));
  return StoredBytes::of(narrow_integers(tensor.integers, type.bits));
}

double decode_small_float(unsigned code, const SmallFloat& format) {
  const unsigned sign_bit = 1U << (format.exponent_bits + format.mantissa_bits);
  const unsigned magnitude = code & (sign_bit - 1);
  if ((format.specials == SmallFloat::Specials::negative_zero_nan && code == sign_bit) ||
      (format.specials == SmallFloat::Specials::all_ones_nan && magnitude == sign_bit - 1)) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  const double fraction =
      std::ldexp(magnitude & ((1U << format.mantissa_bits) - 1), -format.mantissa_bits);
  const bool subnormal = exponent == 0 && format.mantissa_bits > 0;
  const double value = subnormal ? std::ldexp(fraction, 1 - format.bias)
                                 : std::ldexp(1 + fraction, exponent - format.bias);
  return (code & sign_bit) != 0 ? -value : value;
}

Bytes widen(std::string_view packed, const ElementType& type, std::int64_t count) {
  const unsigned codes = 1U << type.bits;
  const std::size_t size = size_of(type.dtype);
  std::vector<std::byte> table(codes * size);
  for (unsigned code = 0; code < codes; ++code) {
    const std::int64_t integer = code > type.highest() ? std::int64_t{code} - codes : code;
    const Scalar value = type.small_float
                             ? Scalar::of_real(decode_small_float(code, *type.small_float))
                             : Scalar::of_integer(integer);
    store_scalar(type.dtype, value, &table[code * size]);
  }
  std::vector<std::byte> wide(count * size);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::size_t bit = i * type.bits;
    unsigned window = static_cast<std::uint8_t>(packed[bit / 8]);
    if (bit % 8 + type.bits > 8) window |= static_cast<std::uint8_t>(packed[bit / 8 + 1]) << 8;
    std::memcpy(&wide[i * size], &table[(window >> (bit % 8)) % codes * size], size);
  }
  return own(std::move(wide));
}

StoredTensor stored_as(const ElementType& type, Shape shape, StoredBytes stored) {
  return {&type, [dtype = type.dtype, shape = std::move(shape), load = std::move(stored.load)] {
            const Bytes bytes = load();
            return host_view(bytes.data.data(), dtype, shape, bytes.owner);
          }};
}

StoredTensor decode(TensorFields& tensor, Source& source) {
  const ElementType& type = element_type(tensor.element_code);
  const std::int64_t count = checked_count(tensor.shape);
  if (type.dtype == DType::string) {
    if (std::ssize(tensor.strings) != count) {
      fail("shape {} takes {} strings, but it has {}", to_string(tensor.shape), count,
           tensor.strings.size());
    }
    const Tensor strings = string_tensor(std::move(tensor.strings), tensor.shape);
    return {&type, [strings] { return Tensor(strings); }};
  }
  const std::uint64_t size = (count * type.bits + 7) / 8;
  StoredBytes bytes = stored_bytes(tensor, type, size, source);
  if (bytes.size != size) {
    fail("{} {} takes {} bytes, but its data has {}", type.name, to_string(tensor.shape), size,
         bytes.size);
  }
  if (type.widened) bytes = StoredBytes::of(widen(bytes.load().data, type, count));
  return stored_as(type, std::move(tensor.shape), std::move(bytes));
}

// `indices` holds a row-major position, or a row of coordinates, for each value.
Bytes densify(const Tensor& values, const Tensor& indices, const Shape& shape, Source& source) {
  const std::int64_t count = checked_count(shape);
  if (values.dtype() == DType::string) fail("strings cannot be sparse");
  const std::size_t size = size_of(values.dtype());
  source.note_densified(count * size);
  const Shape extents = indices.shape().size() == 2 ? shape : Shape{count};
  if (!is_integer(indices.dtype())) fail("its indices cannot be {}", name_of(indices.dtype()));
  if (indices.size() != values.size() * static_cast<std::int64_t>(extents.size())) {
    fail("its {} values disagree with indices {}", values.size(), to_string(indices.shape()));
  }
  const std::shared_ptr<char> dense = allocate_pages(count * size, Filling::scattered);
  const std::byte* next_index = indices.bytes().data();
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::int64_t position = 0;
    for (const std::int64_t extent : extents) {
      const std::int64_t at = load_scalar(indices.dtype(), next_index).integer;
      if (at < 0 || at >= extent) fail("index {} is outside shape {}", at, to_string(shape));
      position = position * extent + at;
      next_index += size_of(indices.dtype());
    }
    std::memcpy(dense.get() + position * size, &values.bytes()[i * size], size);
  }
  return {{dense.get(), count * size}, dense};
}

std::optional<StoredTensor> supplied_for(const TensorFields& tensor, const Supplies& supplies) {
  const bool is_shared = supplies.shared.contains(tensor.name);
  if (!is_shared && !supplies.external.contains(tensor.name)) return std::nullopt;
  const Tensor& given = (is_shared ? supplies.shared : supplies.external).at(tensor.name);
  const ElementType& type = element_type(tensor.element_code);
  if (type.widened || type.dtype != given.dtype() ||
      (!is_shared && given.shape() != tensor.shape)) {
    fail("it is {} {}, but {} {} was supplied", type.name, to_string(tensor.shape),
         name_of(given.dtype()), to_string(given.shape()));
  }
  return StoredTensor{&type, [given] { return Tensor(given); }};
}

NamedTensor read_unless_supplied(std::string_view message, Source& source,
                                 const Supplies& supplies) {
  TensorFields tensor = read_fields(message);
  if (tensor.is_external && tensor.external.contains("location")) {
    source.note_location(tensor.external.at("location"));
  }
  try {
    const std::optional<StoredTensor> supplied = supplied_for(tensor, supplies);
    return {tensor.name, supplied ? *supplied : decode(tensor, source)};
  } catch (const Error& error) {
    fail("tensor \"{}\": {}", tensor.name, error.what());
  }
}

}  // namespace

NamedTensor read_tensor(std::string_view message, Source& source) {
  return read_unless_supplied(message, source, {});
}

NamedTensor read_initializer(std::string_view message, Source& source) {
  return read_unless_supplied(message, source, source.supplies());
}

NamedTensor read_sparse_tensor(std::string_view message, Source& source) {
  std::optional<NamedTensor> values;
  std::optional<NamedTensor> indices;
  Shape shape;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) values = read_tensor(field.bytes(), source);
    if (field.number() == 2) indices = read_tensor(field.bytes(), source);
    if (field.number() == 3) field.append_to(shape);
  }
  if (!values || !indices) fail("a sparse tensor lacks its values or its indices");
  try {
    Bytes dense = densify(values->stored.load(), indices->stored.load(), shape, source);
    return {values->name,
            stored_as(*values->stored.type, shape, StoredBytes::of(std::move(dense)))};
  } catch (const Error& error) {
    fail("sparse tensor \"{}\": {}", values->name, error.what());
  }
}

}  // namespace roost::onnx
