#include "runtime/segments/segment.h"

#include <algorithm>
#include <array>
#include <deque>

#include "graph/build.h"
#include "onnx/registry.h"
#include "onnx/scope.h"
#include "tensor/device_state.h"

namespace roost::segments {
namespace {

constexpr std::size_t kMostVariants = 32;
// A fed tensor this small may be a parameter, which would have to come back from the device.
constexpr std::int64_t kMostElementsLeftOnHost = 8;

bool may_draw(const onnx::NodeDef& node) {
  if (node.schema != nullptr && node.schema->random) return true;
  const auto draws = [](const onnx::GraphDef* graph) {
    return std::any_of(graph->nodes.begin(), graph->nodes.end(), may_draw);
  };
  const std::vector<onnx::GraphDef*> graphs = subgraphs(node);
  return std::any_of(graphs.begin(), graphs.end(), draws) ||
         (node.function != nullptr && draws(&node.function->body));
}

std::string title_of(const Outline& outline, const onnx::Names& results, int begin, int end) {
  if (begin == end) return fmt::format("\"{}\", from constants and shapes", results.at(0));
  const std::string first = outline.nodes()[begin]->label();
  return end - begin == 1 ? first
                          : fmt::format("{} to {}", first, outline.nodes()[end - 1]->label());
}

}  // namespace

// The plans of one variant may hand on different things, such as sequences of two lengths. Each
// therefore has one more output, an empty tensor whose shape says which list of exits is its own.
struct Segment::Variant {
  std::size_t number_of(std::vector<Exit> list) {
    const std::lock_guard lock(mutex);
    const std::size_t number = std::find(exits.begin(), exits.end(), list) - exits.begin();
    if (number == exits.size()) exits.push_back(std::move(list));
    return number;
  }
  const std::vector<Exit>& exits_of(const std::vector<Tensor>& outputs) {
    const std::lock_guard lock(mutex);
    return exits[outputs.back().shape().back()];
  }

  std::vector<Form> forms;
  std::unique_ptr<Program> program;
  std::mutex mutex;
  std::deque<std::vector<Exit>> exits;
};

Segment::Segment(const Setting& setting, Device device, const Outline& outline, onnx::Names results,
                 int begin, int end, Deciding deciding)
    : setting_(setting),
      device_(std::move(device)),
      results_(std::move(results)),
      parts_(outline.parts_for(results_, begin, end)),
      deciding_(std::move(deciding)),
      title_(title_of(outline, results_, begin, end)),
      draws_(std::any_of(parts_.front().nodes.begin(), parts_.front().nodes.end(),
                         [](const onnx::NodeDef* node) { return may_draw(*node); })) {}

bool Segment::reads(const std::string& name) const {
  for (const Outline::Part& part : parts_) {
    if (!part.outline->defines(name)) continue;
    return std::find(part.reads.begin(), part.reads.end(), name) != part.reads.end();
  }
  return false;
}

// An inner graph's name hides an outer one's.
bool Segment::is_deciding(const Outline::Part& part, const std::string& name) const {
  return deciding_.contains(name) && std::none_of(parts_.data(), &part, [&](const auto& inner) {
           return inner.outline->defines(name);
         });
}

Entry Segment::enter_from(Frame& frame, const std::string& name, bool deciding) const {
  Datum& datum = frame.values.at(name);
  const Tensor* tensor = datum.tensor();
  if (tensor == nullptr || tensor->dtype() == DType::string) return enter(datum);
  if (deciding) {
    return enter_deciding(
        {frame.run.read(*tensor, name, *deciding_.at(name)), datum.type, datum.dynamic});
  }
  // It stays there for the later segments, and for the later trips of a loop.
  if (device_ == setting_.device && tensor->device() != device_ &&
      tensor->size() > kMostElementsLeftOnHost) {
    datum.value = frame.run.upload(*tensor, name, device_);
  }
  return enter(datum);
}

Data Segment::run(Frame& frame) {
  std::vector<Form> forms;
  std::vector<Tensor> feed;
  Frame* owner = &frame;
  for (const Outline::Part& part : parts_) {
    for (const std::string& name : part.reads) {
      Entry entry = enter_from(*owner, name, is_deciding(part, name));
      forms.push_back(std::move(entry.form));
      if (entry.tensor) feed.push_back(std::move(*entry.tensor));
    }
    owner = owner->outer;
  }
  if (draws_) {
    const std::array<std::uint64_t, 2> seed = {setting_.entropy, setting_.draws++};
    feed.push_back(tensor(seed.data(), DType::uint64, {2}, host_device()));
  }
  const std::shared_ptr<Variant> variant = variant_for(std::move(forms));
  const std::vector<Tensor> outputs = frame.run.launch(*variant->program, title_, feed);
  return data_of(variant->exits_of(outputs), outputs);
}

std::shared_ptr<Segment::Variant> Segment::variant_for(std::vector<Form> forms) {
  const std::lock_guard lock(mutex_);
  const auto known = std::find_if(variants_.begin(), variants_.end(),
                                  [&](const auto& variant) { return variant->forms == forms; });
  if (known != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, known);
    return variants_.front();
  }

  std::vector<ProgramInput> ports;
  auto form = forms.begin();
  for (const Outline::Part& part : parts_) {
    for (const std::string& name : part.reads) {
      if (is_fed(*form)) ports.push_back(port_of(*form, name));
      ++form;
    }
  }
  if (draws_) ports.push_back({"the random seed", {false}});
  auto variant = std::make_shared<Variant>();
  variant->forms = std::move(forms);
  variant->program =
      std::make_unique<Program>(device_, setting_.options, std::move(ports),
                                [this, own = variant.get()](Graph& graph, const Values& inputs) {
                                  return trace(*own, graph, inputs);
                                });
  variants_.push_front(variant);
  if (variants_.size() > kMostVariants) variants_.pop_back();
  return variant;
}

Values Segment::trace(Variant& variant, Graph& graph, const Values& inputs) const {
  onnx::Trace shared{graph};
  std::deque<onnx::Scope> scopes;
  for (auto part = parts_.rbegin(); part != parts_.rend(); ++part) {
    scopes.emplace_front(shared, part->outline->graph(), scopes.empty() ? nullptr : &scopes.front(),
                         part->outline->call());
  }
  auto form = variant.forms.begin();
  for (std::size_t level = 0; level < parts_.size(); ++level) {
    for (const std::string& name : parts_[level].reads) {
      std::optional<Value> input;
      if (is_fed(*form)) {
        input = inputs[shared.computed.size()];
        shared.computed.push_back(form->kind != Form::Kind::parameter);
      }
      scopes[level].bind(name, item_of(*form++, input));
    }
  }
  if (draws_) {
    shared.seed = inputs.back();
    shared.computed.push_back(true);
  }
  for (std::size_t level = parts_.size(); level-- > 0;) {
    scopes[level].lower_nodes(parts_[level].nodes);
  }

  Values outputs;
  std::vector<Exit> exits;
  for (const std::string& name : results_) {
    exits.push_back(leave(scopes.front().lookup(name), outputs));
  }
  const auto number = static_cast<std::int64_t>(variant.number_of(std::move(exits)));
  outputs.push_back(broadcast_to(dim_value(graph, 0), {0, number}));
  return outputs;
}

}  // namespace roost::segments
