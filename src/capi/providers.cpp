#include "capi/providers.h"

#include <cstdlib>

#include "capi/arguments.h"

namespace roost::capi {
namespace {

constexpr std::string_view kSuffix = "ExecutionProvider";

template <class Fields>
ProviderOptions options_of(const Fields& fields) {
  ProviderOptions given = {{{"device_id", std::to_string(fields.device_id)}}};
  if (fields.has_stream != 0) given.set_pointer("user_compute_stream", fields.stream);
  return given;
}

}  // namespace

void ProviderOptions::update(const char* const* keys, const char* const* values,
                             std::size_t count) {
  for (auto& [key, value] : entries(keys, values, count)) options[key] = std::move(value);
}

void ProviderOptions::set_pointer(std::string_view key, void* pointer) {
  options[std::string(key)] = std::to_string(reinterpret_cast<std::uintptr_t>(pointer));
}

void* ProviderOptions::pointer(std::string_view key) const {
  const char* digits = find_entry(options, key);
  return digits != nullptr ? reinterpret_cast<void*>(std::strtoull(digits, nullptr, 10)) : nullptr;
}

char* ProviderOptions::describe(Allocator& allocator) const {
  std::string text;
  for (const auto& [key, value] : options) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ";", key, value);
  }
  return allocator.copy(text).release();
}

void append_cuda(SessionOptions& session, const ProviderOptions& given) {
  session.options.providers.push_back({dropin::kCuda, given.options});
}

void append_tensorrt(SessionOptions& session, const ProviderOptions& given) {
  session.options.providers.push_back({dropin::kTensorRt, given.options});
}

void append_cuda_fields(SessionOptions& session, const CudaFields& given) {
  append_cuda(session, options_of(given));
}

void append_tensorrt_fields(SessionOptions& session, const TensorRtFields& given) {
  append_tensorrt(session, options_of(given));
}

void append_named(SessionOptions& session, std::string_view name, const char* const* keys,
                  const char* const* values, std::size_t count) {
  const std::string whole = fmt::format("{}{}", name, name.ends_with(kSuffix) ? "" : kSuffix);
  session.options.providers.push_back({whole, entries(keys, values, count)});
}

void list_providers(char**& names, int& count) {
  const std::vector<std::string> available = dropin::available_providers();
  names = Allocator::standard()->copy_each(available);
  count = static_cast<int>(available.size());
}

void release_providers(char** names, int count) {
  Allocator& allocator = *Allocator::standard();
  for (char* name : std::span(names, names != nullptr ? count : 0)) allocator.deallocate(name);
  allocator.deallocate(names);
}

void list_provider_devices(const Env& /*env*/, const void*& devices, std::size_t& count) {
  // Some bindings refuse a null array, even an empty one.
  static const void* const none = nullptr;
  devices = &none;
  count = 0;
}

}  // namespace roost::capi
