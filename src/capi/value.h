#pragma once

#include <cstddef>
#include <memory>

#include "capi/allocator.h"
#include "capi/mutable_tensor.h"
#include "capi/type_info.h"

namespace roost::capi {

/// OrtValue. Copies share a tensor's memory. Sequences and maps are immutable.
class Value {
 public:
  /// An empty optional.
  Value() = default;
  explicit Value(std::shared_ptr<MutableTensor> tensor) : tensor_(std::move(tensor)) {}
  /// `dtype` is that of a sequence's elements, for when it has none.
  Value(const AnyValue& content, DType dtype, const MemoryInfo& place);

  /// A sequence of tensors or of maps, or a map from its keys and values. The parts are copied.
  static std::unique_ptr<Value> compose(const Value* const* parts, std::size_t count,
                                        ValueKind kind);

  ValueKind kind() const;
  bool has_value() const { return kind() != ValueKind::unknown; }
  bool is_tensor() const { return tensor_ != nullptr; }
  bool is_sparse() const { return false; }
  /// Null for an empty optional.
  std::unique_ptr<TypeInfo> type() const;

  /// Raises an Error if it is of another kind.
  MutableTensor& tensor() const;
  /// What a run takes.
  AnyValue content() const;

  /// A sequence's elements, or a map's keys and values.
  std::size_t part_count() const;
  std::unique_ptr<Value> part(int index, Allocator& allocator) const;

 private:
  std::shared_ptr<MutableTensor> tensor_;
  /// Anything but a tensor.
  AnyValue parts_;
  DType dtype_ = DType::float32;
};

}  // namespace roost::capi
