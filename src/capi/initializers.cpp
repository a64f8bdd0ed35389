#include "capi/initializers.h"

#include "capi/arguments.h"

namespace roost::capi {
namespace {

template <class Entry>
void add(std::map<std::string, Entry>& entries, std::string_view name, const Entry& entry) {
  if (!entries.emplace(name, entry).second) {
    refuse_argument("\"{}\" has already been supplied", name);
  }
}

Value of_numbers(const Value& value) {
  if (!value.is_tensor() || value.tensor().dtype() == DType::string) {
    refuse_argument("an initializer must be a tensor of numbers");
  }
  return value;
}

std::map<std::string, Tensor> copies_on_host(const std::map<std::string, Value>& values) {
  std::map<std::string, Tensor> copies;
  CallerWait wait_for_caller;
  for (const auto& [name, value] : values) {
    const Tensor given = value.tensor().tensor();
    wait_for_caller(given);
    copies.emplace(name, given.to(device("cpu")).copy());
  }
  return copies;
}

}  // namespace

void Initializers::add_shared(std::string_view name, const Value& value) {
  add(shared_, name, of_numbers(value));
}

void Initializers::add_external(const char* const* names, const Value* const* values,
                                std::size_t count) {
  pointers(names, count, "names");
  pointers(values, count, "initializers");
  for (std::size_t i = 0; i < count; ++i) add(external_, names[i], of_numbers(*values[i]));
}

void Initializers::add_files(const char* const* names, char* const* contents,
                             const std::size_t* lengths, std::size_t count) {
  pointers(names, count, "names");
  pointers(contents, count, "buffers");
  array(lengths, count, "lengths");
  for (std::size_t i = 0; i < count; ++i) add(files_, names[i], {contents[i], lengths[i]});
}

onnx::Supplies Initializers::supplies() const {
  return {
      .shared = copies_on_host(shared_), .external = copies_on_host(external_), .files = files_};
}

}  // namespace roost::capi
