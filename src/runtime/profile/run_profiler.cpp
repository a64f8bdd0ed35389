#include "runtime/profile/run_profiler.h"

#include "tensor/fail.h"

namespace roost {

void RunProfiler::note_transfer(const Tensor& tensor, std::string_view name, const Device& to,
                                std::string reason) {
  note({std::string(name), tensor.device().name(), to.name(),
        tensor.size() * static_cast<std::int64_t>(size_of(tensor.dtype())), std::move(reason)});
}

void RunProfiler::note_host_node(const onnx::NodeDef& node) {
  const auto [known, is_new] = host_nodes_.emplace(&node, profile_.host_nodes.size());
  if (is_new) {
    profile_.host_nodes.push_back({.label = node.label(), .position = position()});
  } else {
    ++profile_.host_nodes[known->second].count;
  }
}

void RunProfiler::note_segment(Program& program, std::string_view title,
                               std::span<const Tensor> feed) {
  if (const auto known = segments_.find(&program); known != segments_.end()) {
    for (Profile::Transfer& transfer : program.transfers(feed)) {
      if (!transfer.name.empty()) note(std::move(transfer));
    }
    ++profile_.segments[known->second].runs;
    return;
  }
  Profile part = program.profile(feed, options_);
  for (Profile::Transfer& transfer : part.transfers) note(std::move(transfer));
  segments_.emplace(&program, profile_.segments.size());
  profile_.segments.emplace_back(std::move(part.segments.front())).title = title;
  if (!part.roofline || part.device != profile_.device) return;
  if (profile_.roofline) {
    part.roofline->operations_per_second.merge(profile_.roofline->operations_per_second);
  }
  profile_.roofline = std::move(part.roofline);
}

// Weights have no name to tell those of two segments apart, and are never counted as repeats.
void RunProfiler::note(Profile::Transfer transfer) {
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

}  // namespace roost
