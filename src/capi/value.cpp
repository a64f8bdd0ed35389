#include "capi/value.h"

#include <algorithm>

#include "capi/arguments.h"
#include "capi/maps.h"
#include "capi/tensors.h"

namespace roost::capi {
namespace {

using Parts = std::span<const Value* const>;
using Sequence = std::vector<Tensor>;

Tensor elements_of(const Value* part) {
  Tensor tensor = part->tensor().tensor();
  CallerWait()(tensor);
  return tensor;
}

Maps map_of(Parts parts) {
  if (parts.size() != 2) {
    refuse_argument("a map is made of keys and values, not of {} parts", parts.size());
  }
  const Tensor keys = elements_of(parts[0]);
  const Tensor values = elements_of(parts[1]);
  if (keys.size() != values.size()) {
    refuse_argument("the map has {} keys, but {} values", keys.size(), values.size());
  }
  return {keys.reshape({keys.size()}), values.reshape({keys.size()})};
}

AnyValue sequence_of(Parts parts) {
  if (parts.empty()) refuse_argument("a sequence needs a first element, which gives its type");
  Sequence tensors;
  std::vector<Maps> maps;
  for (const Value* part : parts) {
    if (part->kind() != parts[0]->kind() ||
        (part->is_tensor() && part->tensor().dtype() != parts[0]->tensor().dtype())) {
      refuse_argument("a sequence's elements must all be of one type");
    }
    if (part->kind() == ValueKind::map) {
      maps.push_back(std::get<Maps>(part->content()));
    } else {
      tensors.push_back(elements_of(part));
    }
  }
  return maps.empty() ? AnyValue(tensors) : stacked(maps);
}

}  // namespace

Value::Value(const AnyValue& content, DType dtype, const MemoryInfo& place) : dtype_(dtype) {
  if (const auto* tensor = std::get_if<Tensor>(&content)) {
    tensor_ = std::make_shared<MutableTensor>(*tensor, place);
  } else if (const auto* maps = std::get_if<Maps>(&content)) {
    parts_ = sorted(*maps);
  } else if (const auto* sequence = std::get_if<Sequence>(&content)) {
    Sequence& elements = parts_.emplace<Sequence>();
    for (const Tensor& element : *sequence) elements.push_back(snapshot(element));
    if (!elements.empty()) dtype_ = elements[0].dtype();
  }
}

std::unique_ptr<Value> Value::compose(const Value* const* parts, std::size_t count,
                                      ValueKind kind) {
  const Parts given = pointers(parts, count, "values");
  if (kind != ValueKind::map && kind != ValueKind::sequence) {
    refuse_argument("the ONNXType is {}, but must be a sequence or a map", static_cast<int>(kind));
  }
  const AnyValue content = kind == ValueKind::map ? map_of(given) : sequence_of(given);
  return std::make_unique<Value>(content, DType(), MemoryInfo());
}

ValueKind Value::kind() const {
  if (is_tensor()) return ValueKind::tensor;
  if (std::holds_alternative<std::monostate>(parts_)) return ValueKind::unknown;
  const auto* maps = std::get_if<Maps>(&parts_);
  return maps != nullptr && maps->values.shape().size() == 1 ? ValueKind::map : ValueKind::sequence;
}

std::unique_ptr<TypeInfo> Value::type() const {
  if (!has_value()) return nullptr;
  if (is_tensor()) return std::make_unique<TypeInfo>(TypeInfo{kind(), *type_and_shape(*this)});
  ValueInfo info = {.dtype = dtype_, .sequence = kind() == ValueKind::sequence};
  if (const auto* maps = std::get_if<Maps>(&parts_)) {
    info.dtype = maps->values.dtype();
    info.key_dtype = maps->keys.dtype();
  }
  return std::make_unique<TypeInfo>(TypeInfo::of(info));
}

MutableTensor& Value::tensor() const {
  if (!is_tensor()) refuse_argument("the value is not a tensor");
  return *tensor_;
}

AnyValue Value::content() const { return is_tensor() ? tensor_->tensor() : parts_; }

std::size_t Value::part_count() const {
  if (const auto* sequence = std::get_if<Sequence>(&parts_)) return sequence->size();
  const auto* maps = std::get_if<Maps>(&parts_);
  if (maps == nullptr) refuse(ErrorCode::fail, "the value is not a sequence or a map");
  return kind() == ValueKind::map ? 2 : maps->values.shape()[0];
}

std::unique_ptr<Value> Value::part(int index, Allocator& allocator) const {
  check_index(index, part_count(), "parts");
  const auto* maps = std::get_if<Maps>(&parts_);
  AnyValue part;
  if (maps == nullptr) {
    part = std::get<Sequence>(parts_)[index];
  } else if (kind() == ValueKind::map) {
    part = index == 0 ? maps->keys : maps->values;
  } else {
    part = Maps{maps->keys, maps->values.select(0, index)};
  }
  return std::make_unique<Value>(part, dtype_, *allocator.memory_info());
}

}  // namespace roost::capi
