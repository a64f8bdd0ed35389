#include "capi/io_binding.h"

#include <algorithm>

#include "dropin/addresses.h"

namespace roost::capi {

std::unique_ptr<IoBinding> IoBinding::create(const Session& session) {
  return std::make_unique<IoBinding>(session);
}

void IoBinding::bind_input(std::string_view name, const Value& value) {
  const roost::Session& session = runner_.session();
  if (std::ranges::count(session.inputs(), name, &ValueInfo::name) == 0 &&
      std::ranges::count(dropin::overridable_inputs(session), name, &ValueInfo::name) == 0) {
    refuse_argument("the model has no input \"{}\"", name);
  }
  inputs_.insert_or_assign(std::string(name), value);
}

void IoBinding::bind_output(std::string_view name, const Value& value) {
  bind({std::string(name), value, value.is_tensor() ? std::nullopt : std::optional(MemoryInfo())});
}

void IoBinding::bind_output_to(std::string_view name, const MemoryInfo& place) {
  place.device();  // If there is none, say so now, and not when the output is read.
  bind({std::string(name), {}, place});
}

void IoBinding::bind(Output output) {
  const auto bound = std::ranges::find(outputs_, output.name, &Output::name);
  if (bound != outputs_.end()) {
    *bound = std::move(output);
  } else {
    outputs_.push_back(std::move(output));
  }
}

void IoBinding::synchronize_inputs() const {
  const Device device = runner_.session().device();
  if (MemoryInfo::of(device).is_cuda()) dropin::wait_for_stream(device, runner_.stream());
}

void IoBinding::run(const Session& session, const RunOptions* options, IoBinding& binding) {
  Call call = {.options = options, .inputs = inputs_of(binding.inputs_)};
  for (const Output& output : binding.outputs_) {
    call.output_names.push_back(output.name);
    call.targets.push_back(output.place ? Target{.place = &*output.place}
                                        : Target{.tensor = &output.value.tensor()});
  }
  const std::vector<std::unique_ptr<Value>> created = session.runner().run(call);
  for (std::size_t i = 0; i < created.size(); ++i) {
    if (created[i] != nullptr) binding.outputs_[i].value = std::move(*created[i]);
  }
}

void IoBinding::copy_output_names(Allocator& allocator, char*& text, std::size_t*& lengths,
                                  std::size_t& count) const {
  std::string joined;
  std::vector<std::size_t> sizes;
  for (const Output& output : outputs_) {
    joined += output.name;
    sizes.push_back(output.name.size());
  }
  Allocator::Owned<char> copy = allocator.copy<char>(joined);
  lengths = allocator.copy<std::size_t>(sizes).release();
  text = copy.release();
  count = outputs_.size();
}

void IoBinding::copy_outputs(Allocator& allocator, Value**& values, std::size_t& count) const {
  std::vector<std::unique_ptr<Value>> copies;
  copies.reserve(outputs_.size());
  for (const Output& output : outputs_) copies.push_back(std::make_unique<Value>(output.value));
  values = allocator.hand_over(copies);
  count = outputs_.size();
}

}  // namespace roost::capi
