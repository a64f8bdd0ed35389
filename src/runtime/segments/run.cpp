#include "runtime/segments/run.h"

#include "onnx/definitions.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

Profile::Transfer transfer_of(const Tensor& tensor, std::string_view name, const Device& device,
                              std::string reason) {
  return {std::string(name), tensor.device().name(), device.name(),
          tensor.size() * static_cast<std::int64_t>(size_of(tensor.dtype())), std::move(reason)};
}

}  // namespace

Run::Run(const Device& device, const ProfileOptions& options)
    : purpose_(Purpose::profile), options_(options), profile_{.device = device.name()} {}

std::vector<Tensor> Run::launch(Computation& computation, std::string_view title,
                                std::span<const Tensor> feed) {
  if (purpose_ == Purpose::warm_up && !segments_.contains(&computation)) {
    computation.warm_up(feed);
    segments_.emplace(&computation, segments_.size());
  }
  if (purpose_ == Purpose::profile) note_segment(computation, title, feed);
  return computation.run(feed);
}

Tensor Run::read(const Tensor& tensor, std::string_view name, const NodeDef& reader) {
  if (purpose_ == Purpose::profile) {
    note(transfer_of(tensor, name, host_device(), reader.label() + " needs its elements"));
  }
  return tensor.to(host_device());
}

Tensor Run::upload(const Tensor& tensor, std::string_view name, const Device& device) {
  if (purpose_ == Purpose::profile) {
    note(transfer_of(tensor, name, device, "it was on " + tensor.device().name()));
  }
  return tensor.to(device);
}

void Run::note_host_node(const NodeDef& node) {
  if (purpose_ != Purpose::profile) return;
  const auto [known, is_new] = host_nodes_.emplace(&node, profile_.host_nodes.size());
  if (is_new) {
    profile_.host_nodes.push_back({.label = node.label(), .position = position()});
  } else {
    ++profile_.host_nodes[known->second].count;
  }
}

void Run::note_segment(Computation& computation, std::string_view title,
                       std::span<const Tensor> feed) {
  if (const auto known = segments_.find(&computation); known != segments_.end()) {
    for (Profile::Transfer& transfer : computation.transfers(feed)) {
      if (!transfer.name.empty()) note(std::move(transfer));
    }
    ++profile_.segments[known->second].runs;
    return;
  }
  Profile part = computation.profile(feed, options_);
  for (Profile::Transfer& transfer : part.transfers) note(std::move(transfer));
  segments_.emplace(&computation, profile_.segments.size());
  profile_.segments.emplace_back(std::move(part.segments.front())).title = title;
  if (!part.roofline || part.device != profile_.device) return;
  if (profile_.roofline) {
    part.roofline->operations_per_second.merge(profile_.roofline->operations_per_second);
  }
  profile_.roofline = std::move(part.roofline);
}

// Weights have no name to tell those of two segments apart, and are never counted as repeats.
void Run::note(Profile::Transfer transfer) {
  const auto [known, is_new] =
      transfers_.emplace(fmt::format("{}\n{}\n{}\n{}", transfer.name, transfer.destination,
                                     transfer.bytes, transfer.reason),
                         profile_.transfers.size());
  if (is_new || transfer.name.empty()) {
    transfer.position = position();
    profile_.transfers.push_back(std::move(transfer));
  } else {
    ++profile_.transfers[known->second].count;
  }
}

}  // namespace roost::onnx
