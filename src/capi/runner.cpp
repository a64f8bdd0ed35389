#include "capi/runner.h"

#include <algorithm>
#include <type_traits>

#include "dropin/addresses.h"
#include "roost/cancel.h"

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
    if constexpr (std::is_same_v<Given, Tensor>) {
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

std::vector<std::string> with_first_new(std::vector<std::string> outputs,
                                        const std::vector<const dropin::CachePorts*>& caches) {
  for (const dropin::CachePorts* cache : caches) {
    if (cache != nullptr) outputs.push_back(cache->first_new);
  }
  return outputs;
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
      shared_caches_(dropin::SharedCaches::of(session_)),
      stream_(stream),
      gives_only_tensors_(std::ranges::none_of(session_.outputs(), [](const ValueInfo& output) {
        return output.sequence || output.optional || output.key_dtype;
      })) {}

std::vector<std::unique_ptr<Value>> Runner::run(const Call& call) const {
  if (call.targets.empty()) refuse_argument("no output is asked for");
  if (is_terminated(call)) {
    refuse(ErrorCode::fail, "the run was not started, because its terminate flag is set");
  }
  const std::size_t count = call.targets.size();
  const std::vector<const dropin::CachePorts*> caches = caches_in_place(call);
  const auto is_cache = [&](std::size_t i) { return !caches.empty() && caches[i] != nullptr; };
  std::vector<AnyValue> results =
      caches.empty()
          ? launch(session_, call, call.output_names)
          : launch(shared_caches_->session, call, with_first_new(call.output_names, caches));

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
    } else if (tensor != nullptr) {
      if (!is_cache(i) || !dropin::fits_in_cache(target.tensor->tensor(), *tensor)) {
        target.tensor->check_fits(*tensor, "output", name);
      }
      *tensor = snapshot(*tensor);
    } else {
      refuse_argument("output \"{}\" is no tensor, but a tensor is given to hold it", name);
    }
  }
  auto first_new = results.begin() + std::ssize(call.targets);
  for (std::size_t i = 0; i < count; ++i) {
    MutableTensor* target = call.targets[i].tensor;
    if (is_cache(i)) {
      dropin::write_new_tokens(target->tensor(), std::get<Tensor>(results[i]),
                               std::get<Tensor>(*first_new++));
    } else if (target != nullptr) {
      target->assign(std::get<Tensor>(results[i]));
    }
  }
  return created;
}

std::vector<const dropin::CachePorts*> Runner::caches_in_place(const Call& call) const {
  if (shared_caches_ == nullptr) return {};
  std::vector<const dropin::CachePorts*> caches(call.targets.size());
  for (const dropin::CachePorts& ports : shared_caches_->ports) {
    const auto past = std::ranges::find(call.inputs, ports.past, &Input::name);
    const auto present = std::ranges::find(call.output_names, ports.present);
    if (past == call.inputs.end() || present == call.output_names.end()) return {};
    const auto position = present - call.output_names.begin();
    MutableTensor* target = call.targets[position].tensor;
    if (target == nullptr || !past->value->is_tensor() || !target->lies_over(past->value->tensor()))
      return {};
    caches[position] = &ports;
  }
  return caches;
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
