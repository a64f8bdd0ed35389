// The functions that make and read an OrtValue that is a tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "capi/environment.h"
#include "capi/value.h"

namespace roost::capi {

std::unique_ptr<Value> allocate_tensor(Allocator& allocator, const std::int64_t* sizes,
                                       std::size_t rank, ElementType type);
/// The caller keeps the memory.
std::unique_ptr<Value> borrow_tensor(const MemoryInfo& place, void* data, std::size_t bytes,
                                     const std::int64_t* sizes, std::size_t rank, ElementType type);
/// The allocator frees the memory with the tensor, but not if this raises.
std::unique_ptr<Value> adopt_tensor(Allocator& allocator, void* data, std::size_t bytes,
                                    const std::int64_t* sizes, std::size_t rank, ElementType type);

std::unique_ptr<TensorInfo> type_and_shape(const Value& value);
void borrow_type_and_shape(const Value& value, ElementType& type, const std::int64_t*& sizes,
                           std::size_t& rank);
const MemoryInfo* tensor_place(const Value& value);
std::size_t tensor_bytes(const Value& value);
void* tensor_address(const Value& value);
void* element_address(const Value& value, const std::int64_t* position, std::size_t rank);

/// No stream can be had from this library, so it returns when the copies are done.
void copy_tensors(const Env& env, const Value* const* sources, Value* const* destinations,
                  const void* stream, std::size_t count);

}  // namespace roost::capi
