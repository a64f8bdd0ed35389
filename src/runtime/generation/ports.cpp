#include "runtime/generation/ports.h"

#include <algorithm>

#include "runtime/feed.h"
#include "tensor/fail.h"
#include "tensor/shape.h"

namespace roost::generation {
namespace {

std::optional<int> position_of(const std::vector<ValueInfo>& values, const std::string& name) {
  const auto found = std::ranges::find(values, name, &ValueInfo::name);
  if (found == values.end()) return std::nullopt;
  return static_cast<int>(found - values.begin());
}

int required(const std::vector<ValueInfo>& values, const std::string& name) {
  if (const std::optional<int> position = position_of(values, name)) return *position;
  fail("there is no \"{}\" among {}", name, quoted_names(values));
}

std::optional<int> present_of(const onnx::Model& model, const std::string& name,
                              const Config& config) {
  for (const auto& [past, present] : config.renamings) {
    if (!name.starts_with(past)) continue;
    if (const auto found = position_of(model.outputs(), present + name.substr(past.size()))) {
      return found;
    }
  }
  return std::nullopt;
}

Past past_of(const onnx::Model& model, int position, const Config& config) {
  const ValueInfo& input = model.inputs()[position];
  const std::optional<int> present = present_of(model, input.name, config);
  if (!present || !input.shape || input.shape->empty() || input.sequence) {
    fail("input \"{}\" is not the ids, a mask, positions, or a past that has a present",
         input.name);
  }
  Shape sizes;
  for (const DeclaredDim& dim : *input.shape) {
    const auto* size = std::get_if<std::int64_t>(&dim);
    sizes.push_back(size != nullptr ? *size : 0);
  }
  const bool grows = sizes.size() == 4 && sizes[2] == 0;
  Past past{position, input.dtype, {sizes.begin() + 1, sizes.end()}, present};
  if (grows) {
    past.cell = {sizes[1] > 0 ? sizes[1] : config.key_heads,
                 sizes[3] > 0 ? sizes[3] : config.head_size};
    past.present.reset();
  }
  if (std::ranges::any_of(past.cell, [](std::int64_t size) { return size <= 0; })) {
    fail("input \"{}\" is neither [batch, heads, tokens, features] nor a state of known sizes",
         input.name);
  }
  return past;
}

}  // namespace

std::int64_t Past::cell_bytes() const { return static_cast<std::int64_t>(byte_count(dtype, cell)); }

Ports::Ports(const onnx::Model& model, const Config& config)
    : ids(required(model.inputs(), config.input_ids)),
      mask(required(model.inputs(), config.attention_mask)),
      positions(position_of(model.inputs(), config.position_ids)),
      uses_past(position_of(model.inputs(), "use_cache_branch")),
      logits(required(model.outputs(), config.logits)) {
  for (int input = 0; input < std::ssize(model.inputs()); ++input) {
    if (input == ids || input == mask || input == positions || input == uses_past) continue;
    pasts.push_back(past_of(model, input, config));
  }
  if (pasts.empty()) fail("it takes no past: export it with its KV cache");
}

}  // namespace roost::generation
