#include "capi/tensors.h"

#include <fmt/format.h>

#include <algorithm>

#include "capi/arguments.h"

namespace roost::capi {
namespace {

struct Layout {
  DType dtype;
  Shape shape;

  std::size_t bytes() const {
    std::int64_t total = 0;
    if (__builtin_mul_overflow(TensorInfo{.shape = shape}.element_count(), size_of(dtype),
                               &total)) {
      refuse_argument("shape [{}] has more bytes than can be counted", fmt::join(shape, ", "));
    }
    return total;
  }
};

Layout layout_of(const std::int64_t* sizes, std::size_t rank, ElementType type) {
  const std::span shape = array(sizes, rank, "sizes");
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    refuse_argument("shape [{}] has a negative size", fmt::join(shape, ", "));
  }
  return {dtype_of(type), {shape.begin(), shape.end()}};
}

std::unique_ptr<Value> tensor_over(std::shared_ptr<void> memory, Layout layout,
                                   const MemoryInfo& place) {
  return std::make_unique<Value>(std::make_shared<MutableTensor>(std::move(memory), layout.dtype,
                                                                 std::move(layout.shape), place));
}

/// With no owner, nothing frees the memory.
std::unique_ptr<Value> tensor_at(void* data, std::size_t bytes, Layout layout,
                                 const MemoryInfo& place, const std::shared_ptr<void>& owner) {
  if (layout.dtype == DType::string) refuse_argument("strings cannot lie in the caller's memory");
  if (const std::size_t given = data != nullptr ? bytes : 0; given < layout.bytes()) {
    refuse_argument("{} [{}] takes {} bytes, but {} are given", name_of(layout.dtype),
                    fmt::join(layout.shape, ", "), layout.bytes(), given);
  }
  return tensor_over({owner, data}, std::move(layout), place);
}

MutableTensor& numbers_of(const Value& value) {
  if (value.tensor().dtype() == DType::string) refuse_argument("the tensor holds strings");
  return value.tensor();
}

}  // namespace

std::unique_ptr<Value> allocate_tensor(Allocator& allocator, const std::int64_t* sizes,
                                       std::size_t rank, ElementType type) {
  Layout layout = layout_of(sizes, rank, type);
  const MemoryInfo& place = *allocator.memory_info();
  if (layout.dtype == DType::string) return tensor_over(nullptr, std::move(layout), {});
  Allocator::Owned<void> memory(allocator.allocate(layout.bytes()), {&allocator});
  return tensor_over(std::move(memory), std::move(layout), place);
}

std::unique_ptr<Value> borrow_tensor(const MemoryInfo& place, void* data, std::size_t bytes,
                                     const std::int64_t* sizes, std::size_t rank,
                                     ElementType type) {
  return tensor_at(data, bytes, layout_of(sizes, rank, type), place, nullptr);
}

std::unique_ptr<Value> adopt_tensor(Allocator& allocator, void* data, std::size_t bytes,
                                    const std::int64_t* sizes, std::size_t rank, ElementType type) {
  const auto owner =
      std::make_shared<Allocator::Owned<void>>(nullptr, Allocator::Deleter{&allocator});
  auto value =
      tensor_at(data, bytes, layout_of(sizes, rank, type), *allocator.memory_info(), owner);
  owner->reset(data);
  return value;
}

std::unique_ptr<TensorInfo> type_and_shape(const Value& value) {
  const MutableTensor& tensor = value.tensor();
  return std::make_unique<TensorInfo>(
      TensorInfo{.type = element_type(tensor.dtype()), .shape = tensor.shape(), .has_shape = true});
}

void borrow_type_and_shape(const Value& value, ElementType& type, const std::int64_t*& sizes,
                           std::size_t& rank) {
  const MutableTensor& tensor = value.tensor();
  type = element_type(tensor.dtype());
  rank = tensor.shape().size();
  sizes = rank != 0 ? tensor.shape().data() : nullptr;
}

const MemoryInfo* tensor_place(const Value& value) { return &value.tensor().place(); }

std::size_t tensor_bytes(const Value& value) {
  const MutableTensor& tensor = numbers_of(value);
  return Layout{tensor.dtype(), tensor.shape()}.bytes();
}

void* tensor_address(const Value& value) { return value.tensor().address(); }

void* element_address(const Value& value, const std::int64_t* position, std::size_t rank) {
  MutableTensor& tensor = numbers_of(value);
  const Shape& shape = tensor.shape();
  const std::span indices = array(position, rank, "indices");
  const auto is_within = [](std::int64_t index, std::int64_t size) {
    return index >= 0 && index < size;
  };
  if (!std::ranges::equal(indices, shape, is_within)) {
    refuse_argument("[{}] is no position in shape [{}]", fmt::join(indices, ", "),
                    fmt::join(shape, ", "));
  }
  std::size_t offset = 0;
  for (std::size_t axis = 0; axis < rank; ++axis) offset = offset * shape[axis] + indices[axis];
  return static_cast<std::byte*>(tensor.address()) + offset * size_of(tensor.dtype());
}

void copy_tensors(const Env& /*env*/, const Value* const* sources, Value* const* destinations,
                  const void* /*stream*/, std::size_t count) {
  pointers(sources, count, "sources");
  pointers(destinations, count, "destinations");
  CallerWait wait;
  for (std::size_t i = 0; i < count; ++i) {
    const Tensor source = sources[i]->tensor().tensor();
    MutableTensor& destination = destinations[i]->tensor();
    destination.check_fits(source, "source", std::to_string(i));
    wait(source);
    wait(destination.tensor());
    if (&destination != &sources[i]->tensor()) destination.assign(source);
  }
}

}  // namespace roost::capi
