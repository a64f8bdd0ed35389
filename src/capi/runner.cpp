#include "capi/runner.h"

#include <algorithm>
#include <type_traits>

#include "dropin/addresses.h"
#include "roost/cancel.h"
#include "runtime/cache_versions.h"

namespace roost::capi {
namespace {

bool is_terminated(const Call& call) { return call.options != nullptr && *call.options->terminate; }

template <class Visit>
void each_tensor(const Tensor& tensor, const Visit& visit) {
  visit(tensor);
}

template <class Visit>
void each_tensor(const AnyValue& value, const Visit& visit) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) visit(*tensor);
  if (const auto* maps = std::get_if<Maps>(&value)) visit(maps->values);
  if (const auto* sequence = std::get_if<std::vector<Tensor>>(&value)) {
    std::ranges::for_each(*sequence, visit);
  }
}

/// Calls `run` with the feed, between the caller's work on its memory and the end of Roost's.
template <class Given, class Run>
std::vector<AnyValue> with_feed(const Call& call, Stream stream, const Run& run) {
  std::vector<std::pair<std::string, Given>> feed;
  feed.reserve(call.inputs.size());
  for (const Input& input : call.inputs) {
    if (input.substitute) {
      feed.emplace_back(input.name, *input.substitute);
    } else if constexpr (std::is_same_v<Given, Tensor>) {
      feed.emplace_back(input.name, input.value->tensor().tensor());
    } else {
      feed.emplace_back(input.name, input.value->content());
    }
  }
  CallerWait wait(stream);
  for (const auto& input : feed) each_tensor(input.second, std::ref(wait));
  for (const Target& target : call.targets) {
    if (target.tensor != nullptr && target.tensor->place().is_cuda()) wait(target.tensor->tensor());
  }

  auto results = run(feed);
  for (const auto& input : feed) each_tensor(input.second, dropin::wait_for);
  for (const auto& result : results) each_tensor(result, dropin::wait_for);
  return {std::make_move_iterator(results.begin()), std::make_move_iterator(results.end())};
}

/// A cache's past and the target of its present, if those are the same memory.
std::optional<std::pair<Input*, Target*>> shared_buffer(Call& call,
                                                        const dropin::CachePorts& ports) {
  const auto present = std::ranges::find(call.output_names, ports.present);
  if (present == call.output_names.end()) return std::nullopt;
  Target& target = call.targets[present - call.output_names.begin()];
  if (target.tensor == nullptr) return std::nullopt;
  const auto past = std::ranges::find(call.inputs, ports.past, &Input::name);
  if (past == call.inputs.end() || !past->value->is_tensor() ||
      !target.tensor->lies_over(past->value->tensor())) {
    return std::nullopt;
  }
  return std::pair(&*past, &target);
}

}  // namespace

std::vector<Input> inputs_of(const KeptInputs& kept) {
  std::vector<Input> inputs;
  inputs.reserve(kept.size());
  for (const auto& [name, value] : kept) inputs.push_back({name, &value});
  return inputs;
}

Runner::Runner(roost::Session session, Stream stream)
    : session_(std::move(session)),
      cache_ports_(
          std::make_shared<std::vector<dropin::CachePorts>>(dropin::cache_ports(session_))),
      shared_caches_(dropin::SharedCaches::of(session_)),
      stream_(stream),
      gives_only_tensors_(std::ranges::none_of(session_.outputs(), [](const ValueInfo& output) {
        return output.sequence || output.optional || output.key_dtype;
      })) {}

std::vector<std::unique_ptr<Value>> Runner::run(Call& call) const {
  if (call.targets.empty()) refuse_argument("no output is asked for");
  if (is_terminated(call)) {
    refuse(ErrorCode::fail, "the run was not started, because its terminate flag is set");
  }
  const std::size_t count = call.targets.size();
  if (!offer_caches(call) && shared_caches_ != nullptr) transfer_parts_of_caches(call);
  std::vector<AnyValue> results = launch(session_, call, call.output_names);

  // A target may lie over an input, and a result may be that input. So every result is checked,
  // and made independent of the caller's memory, before any is written.
  static const auto* const kHost = new MemoryInfo;
  std::vector<std::unique_ptr<Value>> created(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string& name = call.output_names[i];
    const Target& target = call.targets[i];
    auto* tensor = std::get_if<Tensor>(&results[i]);
    if (target.tensor == nullptr) {
      const DType dtype = tensor != nullptr ? tensor->dtype() : declared_dtype(name);
      created[i] = std::make_unique<Value>(results[i], dtype,
                                           target.place != nullptr ? *target.place : *kHost);
    } else if (tensor != nullptr && tensor->borrowed() &&
               lies_in(*tensor, target.tensor->tensor())) {
      results[i] = {};
    } else if (tensor != nullptr) {
      if (!target.step || !dropin::CacheStep::fits(target.tensor->tensor(), *tensor)) {
        target.tensor->check_fits(*tensor, "output", name);
      }
      *tensor = snapshot(*tensor);
    } else {
      refuse_argument("output \"{}\" is no tensor, but a tensor is given to hold it", name);
    }
  }
  for (std::size_t i = 0; i < count; ++i) {
    const Target& target = call.targets[i];
    if (!std::holds_alternative<Tensor>(results[i])) continue;
    if (target.step) {
      target.step->write(target.tensor->tensor(), std::get<Tensor>(results[i]));
    } else if (target.tensor != nullptr) {
      target.tensor->assign(std::get<Tensor>(results[i]));
    }
  }
  return created;
}

bool Runner::offer_caches(Call& call) const {
  bool offers = false;
  for (const dropin::CachePorts& ports : *cache_ports_) {
    const auto cache = shared_buffer(call, ports);
    if (!cache) continue;
    const Tensor buffer = cache->second->tensor->tensor();
    if (buffer.device() != session_.device()) continue;
    cache->first->substitute = offer_for_overwriting(buffer);
    offers |= lies_in(*cache->first->substitute, buffer);
  }
  return offers;
}

void Runner::transfer_parts_of_caches(Call& call) const {
  std::vector<std::pair<Input*, Target*>> caches;
  for (const dropin::CachePorts& ports : shared_caches_->ports) {
    const auto cache = shared_buffer(call, ports);
    if (!cache || cache->second->tensor->shape().size() != 4) return;
    caches.push_back(*cache);
  }
  const dropin::CacheStep step(std::get<Tensor>(launch(shared_caches_->lengths, call, {}).at(0)));
  for (const auto& [past, present] : caches) {
    past->substitute = step.past_in(present->tensor->tensor());
    present->step = step;
  }
}

std::vector<AnyValue> Runner::launch(const roost::Session& session, const Call& call,
                                     const std::vector<std::string>& outputs) const try {
  const CancelScope scope([&call] { return is_terminated(call); });
  if (gives_only_tensors_ && std::ranges::all_of(call.inputs, &Value::is_tensor, &Input::value)) {
    return with_feed<Tensor>(call, stream_,
                             [&](const Feed& feed) { return session.run(feed, outputs); });
  }
  return with_feed<AnyValue>(call, stream_,
                             [&](const AnyFeed& feed) { return session.run_any(feed, outputs); });
} catch (const Error& error) {
  if (!is_terminated(call) || !std::string_view(error.what()).ends_with("was cancelled")) throw;
  refuse(ErrorCode::fail, "{}, because its terminate flag is set", error.what());
}

DType Runner::declared_dtype(const std::string& output) const {
  return std::ranges::find(session_.outputs(), output, &ValueInfo::name)->dtype;
}

}  // namespace roost::capi
