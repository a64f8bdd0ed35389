#include "capi/type_info.h"

#include <algorithm>
#include <array>

#include "capi/arguments.h"

namespace roost::capi {
namespace {

struct Numbered {
  int number;
  DType dtype;
};
constexpr std::array<Numbered, 16> kTypes = {{{1, DType::float32},
                                              {2, DType::uint8},
                                              {3, DType::int8},
                                              {4, DType::uint16},
                                              {5, DType::int16},
                                              {6, DType::int32},
                                              {7, DType::int64},
                                              {8, DType::string},
                                              {9, DType::boolean},
                                              {10, DType::float16},
                                              {11, DType::float64},
                                              {12, DType::uint32},
                                              {13, DType::uint64},
                                              {16, DType::bfloat16},
                                              {17, DType::float8_e4m3fn},
                                              {19, DType::float8_e5m2}}};

TensorInfo tensor_info(const ValueInfo& declared, const AxisSizes& sizes) {
  TensorInfo info = {.type = element_type(declared.dtype), .has_shape = declared.shape.has_value()};
  for (const DeclaredDim& dim : declared.shape.value_or(std::vector<DeclaredDim>())) {
    const auto* size = std::get_if<std::int64_t>(&dim);
    const auto* name = std::get_if<std::string>(&dim);
    if (const auto fixed = name != nullptr ? sizes.find(*name) : sizes.end();
        fixed != sizes.end()) {
      size = &fixed->second;
      name = nullptr;
    }
    info.shape.push_back(size != nullptr ? *size : -1);
    info.names.push_back(name != nullptr ? *name : "");
  }
  return info;
}

}  // namespace

ElementType element_type(DType dtype) {
  return ElementType{std::ranges::find(kTypes, dtype, &Numbered::dtype)->number};
}

DType dtype_of(ElementType type) {
  const int number = static_cast<int>(type);
  const auto* found = std::ranges::find(kTypes, number, &Numbered::number);
  if (found == kTypes.end()) {
    refuse(ErrorCode::not_implemented, "Roost has no tensors of ONNX's element type {}", number);
  }
  return found->dtype;
}

void TensorInfo::set_shape(const std::int64_t* sizes, std::size_t count) {
  const std::span given = array(sizes, count, "sizes");
  shape.assign(given.begin(), given.end());
  has_shape = true;
}

void TensorInfo::set_names(const char* const* texts, std::size_t count) {
  names = strings(texts, count, "names");
  shape.resize(std::max(shape.size(), count), -1);
  has_shape = true;
}

void TensorInfo::get_shape(std::int64_t* sizes, std::size_t room) const {
  std::copy_n(shape.begin(), std::min(room, rank()), array(sizes, room, "sizes").begin());
}

void TensorInfo::get_names(const char** texts, std::size_t room) const {
  const std::span wanted = array(texts, std::min(room, rank()), "names");
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    wanted[i] = i < names.size() ? names[i].c_str() : "";
  }
}

std::int64_t TensorInfo::element_count() const {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) return -1;
  if (std::ranges::count(shape, 0) != 0) return 0;
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count)) {
      refuse_argument("the shape has more elements than can be counted");
    }
  }
  return count;
}

TypeInfo TypeInfo::of(const ValueInfo& declared, const AxisSizes& sizes) {
  TypeInfo type = {.kind = ValueKind::tensor, .tensor = tensor_info(declared, sizes)};
  const auto enclose = [&](ValueKind kind) {
    type = {.kind = kind, .inner = std::make_shared<TypeInfo>(std::move(type))};
  };
  if (declared.key_dtype) {
    enclose(ValueKind::map);
    type.key = element_type(*declared.key_dtype);
  }
  if (declared.sequence) enclose(ValueKind::sequence);
  if (declared.optional) enclose(ValueKind::optional);
  return type;
}

std::unique_ptr<TypeInfo> TypeInfo::copy_inner() const {
  if (inner == nullptr) refuse_argument("the type is not a sequence, a map or an optional");
  return std::make_unique<TypeInfo>(*inner);
}

void TypeInfo::get_denotation(const char*& text, std::size_t& length) const {
  text = "";
  length = 0;
}

}  // namespace roost::capi
