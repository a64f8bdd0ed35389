#include "capi/mutable_tensor.h"

#include <fmt/format.h>

#include <algorithm>

#include "capi/status.h"
#include "capi/type_info.h"
#include "dropin/addresses.h"
#include "roost/interop.h"

namespace roost::capi {

MutableTensor::MutableTensor(std::shared_ptr<void> memory, DType dtype, Shape shape,
                             const MemoryInfo& place)
    : dtype_(dtype), shape_(std::move(shape)), place_(place), memory_(std::move(memory)) {
  if (dtype == DType::string) {
    strings_.resize(TensorInfo{.shape = shape_}.element_count());
  } else {
    tensor_ = wrap(memory_.get(), dtype, shape_, place.device());
  }
}

MutableTensor::MutableTensor(const Tensor& elements, const MemoryInfo& place)
    : dtype_(elements.dtype()), shape_(elements.shape()) {
  if (dtype_ == DType::string) {
    strings_ = elements.strings();
  } else {
    place_ = place;
    tensor_ = snapshot(elements);
  }
}

void* MutableTensor::address() {
  if (dtype_ == DType::string) return strings_.data();
  const std::lock_guard lock(mutex_);
  if (!tensor_.borrowed()) {
    const Device device = place_.device();
    memory_ = dropin::take_memory(tensor_, device);
    tensor_ = wrap(memory_.get(), dtype_, shape_, device);
  }
  return memory_.get();
}

std::vector<std::string>& MutableTensor::strings() {
  if (dtype_ != DType::string) refuse_argument("the tensor holds {}, not strings", name_of(dtype_));
  return strings_;
}

Tensor MutableTensor::tensor() const {
  if (dtype_ == DType::string) return string_tensor(strings_, shape_);
  const std::lock_guard lock(mutex_);
  return tensor_;
}

bool MutableTensor::lies_over(MutableTensor& other) {
  return dtype_ == other.dtype_ && shape_ == other.shape_ && dtype_ != DType::string &&
         tensor().borrowed() && other.tensor().borrowed() && address() == other.address();
}

void MutableTensor::check_fits(const Tensor& elements, std::string_view role,
                               std::string_view name) const {
  if (elements.dtype() == dtype_ && elements.shape() == shape_) return;
  refuse_argument("{} \"{}\" is {} [{}], but the tensor to hold it is {} [{}]", role, name,
                  name_of(elements.dtype()), fmt::join(elements.shape(), ", "), name_of(dtype_),
                  fmt::join(shape_, ", "));
}

void MutableTensor::assign(const Tensor& elements) {
  if (dtype_ == DType::string) {
    std::ranges::move(elements.strings(), strings_.begin());
    return;
  }
  const std::lock_guard lock(mutex_);
  if (tensor_.borrowed()) {
    dropin::overwrite({{tensor_, elements}});
  } else {
    tensor_ = snapshot(elements);
  }
}

Tensor snapshot(const Tensor& tensor) {
  if (!tensor.borrowed()) return tensor;
  Tensor copy = tensor.copy();
  dropin::wait_for(copy);
  return copy;
}

void CallerWait::operator()(const Tensor& tensor) {
  if (!tensor.borrowed()) return;
  const Device device = tensor.device();
  if (device == done_ || !device.name().starts_with("cuda")) return;
  dropin::wait_for_stream(device, stream_);
  done_ = device;
}

}  // namespace roost::capi
