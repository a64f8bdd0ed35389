// A Profile for people to read.
#include "graph/dim.h"
#include "roost/profile.h"
#include "runtime/profile/on_host.h"
#include "runtime/profile/printable.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost {
namespace {

std::string repeats(std::int64_t count) {
  return count == 1 ? "" : fmt::format(" ({} times)", count);
}

std::string indented(std::string_view text, std::string_view margin) {
  std::string result;
  for (const char letter : text) {
    const bool starts_line = result.empty() || result.back() == '\n';
    if (starts_line && letter == '\n') continue;
    if (starts_line) result += margin;
    result += letter;
  }
  return result;
}

std::string list_or_none(std::string_view lines) {
  return indented(lines.empty() ? "none\n" : lines, "  ");
}

std::string origins_of(const Profile::Kernel& kernel) {
  constexpr std::size_t kMostNames = 3;
  std::string text;
  for (std::size_t i = 0; i < std::min(kernel.nodes.size(), kMostNames); ++i) {
    text += (i == 0 ? "  <- " : ", ") + printable(kernel.nodes[i]);
  }
  if (kernel.nodes.size() > kMostNames) {
    text += fmt::format(" and {} more", kernel.nodes.size() - kMostNames);
  }
  return text;
}

std::string line_of(const Profile::Transfer& transfer) {
  if (transfer.name.empty()) {
    return fmt::format("ToDevice weights: {} bytes, once\n", transfer.bytes);
  }
  const char* verb = transfer.destination == host_device().name() ? "ToHost" : "ToDevice";
  if (transfer.source == transfer.destination) verb = "Read";
  return fmt::format("{} \"{}\": {} bytes, because {}{}\n", verb, printable(transfer.name),
                     transfer.bytes, printable(transfer.reason), repeats(transfer.count));
}

// What the host does after so many segments.
std::string host_work(const Profile& profile, int position) {
  std::string text;
  for (const Profile::HostNode& node : profile.host_nodes) {
    if (node.position != position) continue;
    text += fmt::format("The host runs {}{}\n", printable(node.label), repeats(node.count));
  }
  for (const Profile::Transfer& transfer : profile.transfers) {
    if (transfer.position == position) text += line_of(transfer);
  }
  return text;
}

std::string feeds_served(const Profile::Segment& segment) {
  std::string text = fmt::format("Device: {}\n\nInputs:\n", segment.device);
  for (const Profile::Input& input : segment.inputs) {
    const std::string sizes = to_string(to_dims(input.shape));
    text += fmt::format("  {}: {} {}{}{}\n", printable(input.name), name_of(input.dtype), sizes,
                        input.symbolic_shape == sizes ? "" : " as " + input.symbolic_shape,
                        input.fixed ? "; other values get another plan" : "");
  }
  if (segment.growing_inputs > 0) {
    text +=
        fmt::format("  {} of them grow in place when they are fed back\n", segment.growing_inputs);
  }
  std::string guards;
  for (const std::string& guard : segment.guards) guards += printable(guard) + "\n";
  return text + "\nGuards (a feed that fails one gets another plan):\n" + list_or_none(guards);
}

std::string steps_and_memory(const Profile::Segment& segment) {
  const auto on_host = std::count_if(
      segment.kernels.begin(), segment.kernels.end(),
      [](const Profile::Kernel& kernel) { return kernel.description.starts_with(kOnHost); });
  std::string text =
      fmt::format("\nSteps: {}, all on {}{}\n", segment.kernels.size(), segment.device,
                  on_host == 0 ? "" : fmt::format(" but {} on the CPU", on_host));
  for (std::size_t index = 0; index < segment.kernels.size(); ++index) {
    const Profile::Kernel& kernel = segment.kernels[index];
    text += fmt::format("  {:3}  {}  ({}){}\n", index, kernel.operation, kernel.description,
                        origins_of(kernel));
  }
  return text + fmt::format("\nWeights: {} bytes\nArena: {} bytes, for a peak of {} live bytes\n",
                            segment.weight_bytes, segment.arena.bytes, segment.arena.peak_bytes);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    switch (letter) {
      case '\n': result += "\\n"; break;
      case '\r': result += "\\r"; break;
      case '\t': result += "\\t"; break;
      default: {
        const auto code = static_cast<unsigned char>(letter);
        result +=
            code < ' ' || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
      }
    }
  }
  return result;
}

std::string to_string(const Profile& profile) {
  const std::vector<Profile::Segment>& segments = profile.segments;
  if (segments.size() == 1 && segments[0].title.empty()) {
    return feeds_served(segments[0]) +
           "\nTransfers (outputs stay where they are until they are read):\n" +
           list_or_none(host_work(profile, 0)) + steps_and_memory(segments[0]);
  }
  std::string text = "The model runs in segments. For this feed:\n";
  for (int position = 0;; ++position) {
    if (const std::string work = host_work(profile, position); !work.empty()) text += "\n" + work;
    if (position == std::ssize(segments)) return text;
    const Profile::Segment& segment = segments[position];
    text += fmt::format("\nSegment {}: {}{}\n{}", position + 1, printable(segment.title),
                        repeats(segment.runs),
                        indented(feeds_served(segment) + steps_and_memory(segment), "    "));
  }
}

}  // namespace roost
