#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "roost/session.h"

namespace roost::capi {

/// The numbers of ONNX's TensorProto.DataType.
enum class ElementType : int { undefined };
ElementType element_type(DType dtype);
/// Raises an Error for a type that Roost's tensors cannot have.
DType dtype_of(ElementType type);

/// OrtTensorTypeAndShapeInfo.
struct TensorInfo {
  ElementType type = ElementType::undefined;
  /// A size that is not known is -1.
  Shape shape;
  /// Of the axes, or of the first ones.
  std::vector<std::string> names;
  bool has_shape = false;

  void set_type(ElementType element) { type = element; }
  void set_shape(const std::int64_t* sizes, std::size_t count);
  void set_names(const char* const* texts, std::size_t count);

  std::size_t rank() const { return shape.size(); }
  void get_shape(std::int64_t* sizes, std::size_t room) const;
  void get_names(const char** texts, std::size_t room) const;
  /// -1 if a size is not known.
  std::int64_t element_count() const;
};

/// The numbers of ONNXType.
enum class ValueKind : int { unknown = 0, tensor = 1, sequence = 2, map = 3, optional = 6 };

/// Sizes to report for the axes of these names.
using AxisSizes = std::map<std::string, std::int64_t, std::less<>>;

/// OrtTypeInfo, which also serves as its own OrtSequenceTypeInfo, OrtMapTypeInfo and
/// OrtOptionalTypeInfo.
struct TypeInfo {
  ValueKind kind = ValueKind::unknown;
  TensorInfo tensor;
  ElementType key = ElementType::undefined;
  /// Of a sequence's elements, a map's values, or what an optional holds.
  std::shared_ptr<const TypeInfo> inner;

  static TypeInfo of(const ValueInfo& declared, const AxisSizes& sizes = {});

  /// Null for another kind.
  const TensorInfo* as_tensor() const { return kind == ValueKind::tensor ? &tensor : nullptr; }
  template <ValueKind wanted>
  const TypeInfo* as() const {
    return kind == wanted ? this : nullptr;
  }
  std::unique_ptr<TypeInfo> copy_inner() const;
  /// Roost keeps none, so it is empty.
  void get_denotation(const char*& text, std::size_t& length) const;
};

}  // namespace roost::capi
