#include "passes/fusion.h"

#include <algorithm>

#include "passes/patterns.h"
#include "tensor/fail.h"

namespace roost {
namespace {

// Bound the compile time of one kernel, and the work that is repeated.
constexpr int kMostNodesInKernel = 96;
constexpr int kMostIndexCost = 32;

bool is_elementwise(Value node) {
  return node.as<Map>() != nullptr || node.as<Gather>() != nullptr;
}

bool is_generated(Value node) {
  return node.as<Iota>() != nullptr || node.as<DimValues>() != nullptr;
}

bool is_anchor(Value node) {
  return !node.node().inputs.empty() && !is_elementwise(node) && node.as<View>() == nullptr &&
         !is_loop_op(node.node().op);
}

// A view that reads each element many times, so that reading it costs next to no memory traffic.
bool is_broadcast(Value node) {
  return node.as<View>() != nullptr && repeats_elements(node.as<View>()->layout);
}

bool is_one_instruction(Function function) {
  using enum Function;
  constexpr Function kCheap[] = {cast,    neg,    bit_not, add,   sub,  mul,        min,   max,
                                 bit_and, bit_or, bit_xor, equal, less, less_equal, select};
  return std::find(std::begin(kCheap), std::end(kCheap), function) != std::end(kCheap);
}

bool is_empty(Value node) { return element_count(node.shape()).hint() == 0; }

std::optional<Layout> layout_at_input(Value node, const Layout& layout, int input) {
  if (const auto* view = node.as<View>()) return compose(layout, view->layout, node.guards());
  if (node.as<Gather>() == nullptr || input > 0) return layout;
  const Layout data = layout_of(node.input(0));
  std::optional<Layout> result = compose(layout, data.axes(0, node.rank()), node.guards());
  for (int axis = node.rank(); result && axis < data.rank(); ++axis) {
    result->shape.push_back(data.shape[axis]);
    result->strides.push_back(data.strides[axis]);
  }
  return result;
}

// Otherwise an input would have to be copied just so that this node need not be stored.
bool inputs_follow(Value node, const Layout& layout) {
  for (int i = 0; i < std::ssize(node.node().inputs); ++i) {
    const std::optional<Layout> reached = layout_at_input(node, layout, i);
    if (!reached) return false;
    const bool is_gathered = node.as<Gather>() != nullptr && i == 0;
    if (!is_gathered && node.as<View>() == nullptr && node.input(i).as<View>() != nullptr &&
        !layout_at_input(node.input(i), *reached, 0)) {
      return false;
    }
  }
  return true;
}

// The root's shape with that last axis, if only axes of size 1 stand in the way.
std::optional<Dims> shape_ending_in(Dims shape, const Dim& columns) {
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  if (columns == 1) shape.emplace_back(1);
  if (shape.empty() || shape.back() != columns) return std::nullopt;
  return shape;
}

std::optional<Dims> shape_ending_like(const Dims& shape, Value anchor, bool in_pairs = false) {
  if (anchor.rank() == 0) return Dims{};
  return shape_ending_in(shape, in_pairs ? floor_div(anchor.dim(-1), 2) : anchor.dim(-1));
}

// The x of a map such as x * sigmoid(x): a few maps under it are all that read x.
std::optional<Value> gated_source(Value node, const std::unordered_map<int, int>& edges) {
  constexpr int kMostMaps = 8;
  if (node.as<Map>() == nullptr) return std::nullopt;
  std::unordered_map<int, int> arrivals;
  Values maps = {node};
  for (int next = 0; next < std::ssize(maps) && next < kMostMaps; ++next) {
    for (const Value input : Values(maps[next].node().inputs)) {
      if (is_map(input, Function::copy)) continue;
      const int count = edges.at(input.id());
      if (count == 1 && input.as<Map>() != nullptr) maps.push_back(input);
      if (count > 1 && input.as<View>() == nullptr && ++arrivals[input.id()] == count) return input;
    }
  }
  return std::nullopt;
}

}  // namespace

Fusion::Fusion(const Values& roots, const Backend& backend, bool fuse)
    : fuse_(fuse), loops_(roots) {
  const Values nodes = reachable(roots);
  study(nodes, backend);
  std::unordered_set<int> root_ids;
  for (const Value root : roots) root_ids.insert(root.id());
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    decide(*node, root_ids.contains(node->id()) || addressed_.contains(node->id()));
  }
  std::reverse(stored_.begin(), stored_.end());
}

void Fusion::study(const Values& nodes, const Backend& backend) {
  std::unordered_map<int, int> edges;
  for (const Value node : nodes) {
    for (const Value input : node.node().inputs) ++edges[input.id()];
    if (const auto* carried = node.as<Carried>()) carried_.emplace(carried->loop, carried->source);
    if (!is_anchor(node)) continue;
    const std::optional<Match> match = backend.select(node);
    if (!match) fail("internal error: no kernel takes {}", name_of(node.node().op));
    matches_.emplace(node.id(), *match);
  }
  std::unordered_map<int, int> halves;
  for (const Value node : nodes) {
    mark_gate(node, halves);
    bool indexes = node.as<View>() != nullptr || is_generated(node) ||
                   (node.as<Map>() != nullptr && !is_map(node, Function::copy));
    int cost = node.as<View>() != nullptr ? 0 : 1;
    bool loads = false;
    for (const Value input : node.node().inputs) {
      const auto known = index_costs_.find(input.id());
      indexes = indexes && known != index_costs_.end();
      if (indexes) cost += known->second.instructions;
      loads = loads || (indexes && known->second.loads);

      const Value source = without_reshape(input);
      const bool leads = is_anchor(source) && edges[source.id()] == 1 && edges[input.id()] == 1 &&
                         match_of(source).absorbs.result;
      if (node.as<Map>() == nullptr) continue;
      if (leads) epilogues_.emplace(node.id(), source);
      // A map that is read by several nodes is most likely stored, and a copy always is,
      // which ends the epilogue.
      if (const auto lead = epilogues_.find(source.id());
          lead != epilogues_.end() && edges[source.id()] == 1 && !is_map(source, Function::copy)) {
        epilogues_.emplace(node.id(), Value(lead->second));
        const bool is_codes = is_map(source, Function::cast) && size_of(source.dtype()) == 1;
        if ((is_codes || past_codes_.contains(source.id())) && size_of(node.dtype()) > 1)
          past_codes_.insert(node.id());
      }
    }
    if (const std::optional<Value> source = gated_source(node, edges)) {
      if (const auto lead = epilogues_.find(source->id()); lead != epilogues_.end()) {
        epilogues_.emplace(node.id(), Value(lead->second));
      } else if (is_anchor(*source) && match_of(*source).absorbs.result) {
        epilogues_.emplace(node.id(), *source);
      }
    }
    const bool literal = node.as<Constant>() != nullptr && element_count(node.shape()) == 1;
    if (loads && node.as<Map>() != nullptr && !is_one_instruction(node.as<Map>()->function))
      continue;
    if (literal || (indexes && cost <= kMostIndexCost)) {
      index_costs_.emplace(node.id(), IndexCost{cost, loads});
    } else if (is_broadcast(node)) {
      index_costs_.emplace(node.id(), IndexCost{1, true});
    }
  }
  find_sampling(nodes);
  cut_searches(nodes, edges);
}

// The maps between a MatMul's paired columns and the value where they meet belong to its epilogue.
// `halves` has, for each of them, a bit for each column of a pair that it depends on.
void Fusion::mark_gate(Value node, std::unordered_map<int, int>& halves) {
  constexpr int kBoth = 3;
  if (node.as<Map>() == nullptr) return;
  for (const Value input : node.node().inputs) {
    if (is_paired_column(input) && match_of(input.input(0)).absorbs.pairs) {
      halves[node.id()] |= 1 << place_in_pairs(layout_of(input)).value();
      epilogues_.emplace(node.id(), input.input(0));
      gated_.insert(input.input(0).id());
    } else if (const auto half = halves.find(without_reshape(input).id());
               half != halves.end() && half->second != kBoth) {
      const auto [source, bits] = *half;
      halves[node.id()] |= bits;
      epilogues_.emplace(node.id(), Value(epilogues_.at(source)));
    }
  }
}

// NVRTC's time triples with each level of a search, whose position both picks what is read and goes
// on with the outcome: 0.6 s for 8 levels, and 26 s for 12.
void Fusion::cut_searches(const Values& nodes, const std::unordered_map<int, int>& edges) {
  constexpr int kMostLevels = 6;
  // Twice the levels since the last cut, plus one if a gather has followed the last.
  std::unordered_map<int, int> progress;
  for (const Value node : nodes) {
    const bool gathers = node.as<Gather>() != nullptr;
    if (!is_elementwise(node)) continue;
    int own = 0;
    for (const Value input : std::span(node.node().inputs).subspan(gathers ? 1 : 0)) {
      own = std::max(own, progress[viewed(input).id()]);
    }
    const auto readers = edges.find(node.id());
    if (gathers) {
      own |= 1;
    } else if (is_integer(node.dtype()) && readers != edges.end() && readers->second > 1) {
      own += own % 2;
    }
    if (own == 2 * kMostLevels) {
      addressed_.insert(node.id());
      own = 0;
    }
    progress[node.id()] = own;
  }
}

// Sampling at positions that are data, as GridSample does, reads each of a few small values many
// times. Computing them again costs less than a kernel for each.
void Fusion::find_sampling(const Values& nodes) {
  constexpr std::int64_t kMostElements = 1 << 16;
  constexpr int kMostCost = 256;
  std::unordered_set<int> positions;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const bool gathers = node->as<Gather>() != nullptr;
    if (!gathers && (!positions.contains(node->id()) || node->as<Map>() == nullptr)) continue;
    for (const Value input : std::span(node->node().inputs).subspan(gathers ? 1 : 0)) {
      positions.insert(viewed(input).id());
    }
  }
  std::unordered_map<int, int> costs;
  // A search, whose positions come from what it has read, is better off in a few long kernels.
  std::unordered_map<int, int> reads;
  for (const Value node : nodes) {
    const int own = node.as<Gather>() != nullptr ? 1 : 0;
    if (!is_elementwise(node)) continue;
    for (const Value input : std::span(node.node().inputs).subspan(own)) {
      const int before = reads[viewed(input).id()];
      reads[node.id()] = std::max(reads[node.id()], before + own);
    }
    if (own == 1 || reads[node.id()] > 1 || is_map(node, Function::copy) ||
        node.dtype() == DType::float64 || index_costs_.contains(node.id()) ||
        epilogues_.contains(node.id()) || element_count(node.shape()).hint() > kMostElements) {
      continue;
    }
    int cost = 1;
    bool is_derived = true;
    for (const Value input : node.node().inputs) {
      const auto known = costs.find(viewed(input).id());
      cost += known != costs.end() ? known->second : 1;
      is_derived &= known != costs.end() || input.node().constant || is_generated(viewed(input));
    }
    if ((is_derived || positions.contains(node.id())) && cost <= kMostCost) {
      costs.emplace(node.id(), cost);
      sampling_.insert(node.id());
    }
  }
}

// Cheap enough to repeat in every expression that reads it.
bool Fusion::is_shareable(Value node) const {
  if (node.as<View>() != nullptr || is_generated(node)) return true;
  if (!fuse_ || node.as<Map>() == nullptr) return false;
  const bool widens = is_map(node, Function::cast) && !is_map(node.input(0), Function::cast) &&
                      size_of(node.input(0).dtype()) < size_of(node.dtype());
  return index_costs_.contains(node.id()) || sampling_.contains(node.id()) ||
         (widens && !epilogues_.contains(node.id()));
}

bool Fusion::computes(Value value, const Read& read) const {
  if (!is_shareable(value)) return joined_.contains(value.id());
  return (read.may_compute || value.as<View>() != nullptr) && inputs_follow(value, read.layout);
}

Read Fusion::read_of_input(Value value, const Read& read, int input) {
  return {layout_at_input(value, read.layout, input).value(), read.may_compute};
}

Value Fusion::gathered_source(Value gather) { return under_view(gather.input(0)); }

Read Fusion::read_by_anchor(Value anchor, int input) const {
  const Absorbs& absorbs = match_of(anchor).absorbs;
  const Value read = anchor.input(input);
  const bool refines = fuse_ && (absorbs.reshapes & Absorbs::input(input)) != 0;
  return {Layout::dense((refines ? without_reshape(read) : read).shape()),
          fuse_ && absorbs.has_input(input)};
}

std::optional<Value> Fusion::anchor_of(Value root) const {
  const auto found = anchors_.find(root.id());
  return found == anchors_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Value> Fusion::input_norm_of(Value root) const {
  const auto found = input_norms_.find(root.id());
  return found == input_norms_.end() ? std::nullopt : std::optional(found->second);
}

Dims Fusion::result_shape(Value root) const {
  const std::optional<Value> anchor = anchor_of(root);
  if (!anchor || *anchor == root) return root.shape();
  return shape_ending_like(root.shape(), *anchor, takes_pairs(root)).value();
}

bool Fusion::can_join(Value node, const std::vector<Reader>& readers) const {
  const Reader& reader = readers.front();
  const auto size = kernel_sizes_.find(reader.root.id());
  if (size != kernel_sizes_.end() && size->second >= kMostNodesInKernel) return false;
  if (is_map(node, Function::copy)) return false;
  if (const auto lead = epilogues_.find(node.id());
      lead != epilogues_.end() && reader.expression != kResult &&
      !past_codes_.contains(node.id()) &&
      (lead->second.as<Norm>() == nullptr || !takes_norm(reader))) {
    return false;
  }
  // Where its anchor cannot follow it, it is better stored narrow than the anchor is wide. And a
  // step that only copies may be left to the anchor's kernel.
  if (const auto lead = epilogues_.find(node.id()); lead != epilogues_.end()) {
    const auto other = epilogues_.find(reader.root.id());
    const bool is_apart = !reader.read.layout.is_dense() ||
                          (reader.expression == kResult && other != epilogues_.end() &&
                           other->second != lead->second);
    if (gated_.contains(lead->second.id()) && (is_apart || other == epilogues_.end())) return false;
    const bool copies = viewed(reader.root) == node && match_of(lead->second).absorbs.placement;
    if (is_apart && size_of(node.dtype()) < size_of(lead->second.dtype()) + (copies ? 1 : 0))
      return false;
  }
  const bool repeats =
      element_count(reader.read.layout.shape).hint() > element_count(node.shape()).hint();
  return !repeats && inputs_follow(node, reader.read.layout);
}

bool Fusion::takes_norm(const Reader& reader) const {
  return reader.expression == 0 && reader.read.layout.is_dense() &&
         !input_norms_.contains(reader.root.id()) &&
         match_of(anchors_.at(reader.root.id())).absorbs.norm;
}

bool Fusion::can_anchor(Value node, const std::vector<Reader>& readers) const {
  const Reader& reader = readers.front();
  // A gate's kernel is kept for its MatMul, which would otherwise store twice as much.
  const auto lead = epilogues_.find(reader.root.id());
  if (lead != epilogues_.end() && lead->second != node && gated_.contains(lead->second.id())) {
    return false;
  }
  return reader.expression == kResult && !anchors_.contains(reader.root.id()) &&
         reader.read.layout.is_dense() &&
         element_count(reader.root.shape()) == element_count(node.shape()) &&
         shape_ending_like(reader.root.shape(), node) && match_of(node).absorbs.result;
}

bool Fusion::can_anchor_in_pairs(Value node, const std::vector<Reader>& readers) const {
  const Value root = readers.front().root;
  return gated_.contains(node.id()) && !anchors_.contains(root.id()) &&
         loop_of(node) == loop_of(root) &&
         element_count(root.shape()) * 2 == element_count(node.shape()) &&
         shape_ending_like(root.shape(), node, true) &&
         std::ranges::all_of(readers, [&](const Reader& reader) {
           return reader.root == root && reader.expression == kResult && reader.read.may_compute &&
                  place_in_pairs(reader.read.layout);
         });
}

void Fusion::decide(Value node, bool is_root) {
  const std::vector<Reader> readers = std::move(readers_[node.id()]);
  readers_.erase(node.id());
  if (node.as<Input>() != nullptr || node.as<Constant>() != nullptr) return;

  bool store = is_root;
  if (readers.empty() && !is_root) return;
  if (is_loop_op(node.node().op)) return store_operands(node);
  if (is_shareable(node)) {
    for (const Reader& reader : readers) {
      if (computes(node, reader.read)) {
        read_inputs(node, reader);
      } else {
        store = true;
      }
    }
  } else if (!readers.empty()) {
    const Reader& first = readers.front();
    const bool serves_one = fuse_ && !is_root && loop_of(node) == loop_of(first.root) &&
                            std::all_of(readers.begin(), readers.end(), [&](const Reader& other) {
                              return other.read.may_compute && other.root == first.root &&
                                     other.expression == first.expression &&
                                     other.read.layout == first.read.layout;
                            });
    if (serves_one && is_elementwise(node) && can_join(node, readers)) {
      joined_.insert(node.id());
      ++kernel_sizes_[first.root.id()];
      read_inputs(node, first);
    } else if (serves_one && is_anchor(node) && can_anchor(node, readers)) {
      become_anchor(node, first.root);
    } else if (fuse_ && !is_root && can_anchor_in_pairs(node, readers)) {
      paired_roots_.insert(first.root.id());
      become_anchor(node, first.root);
    } else if (serves_one && node.as<Norm>() != nullptr && takes_norm(first) &&
               first.read.layout.shape.back() == node.dim(-1) &&
               element_count(first.read.layout.shape) == element_count(node.shape())) {
      input_norms_.emplace(first.root.id(), node);
      readers_[node.input(0).id()].push_back(
          {first.root, kNormSource, {Layout::dense(node.shape())}});
    } else {
      store = true;
    }
  }
  if (!store) return;
  stored_.push_back(node);
  if (is_empty(node)) return;
  if (is_anchor(node)) {
    become_anchor(node, node);
  } else {
    read_inputs(node, {node, kResult, {Layout::dense(node.shape())}});
  }
}

void Fusion::read_inputs(Value node, const Reader& reader) {
  for (int i = 0; i < std::ssize(node.node().inputs); ++i) {
    if (node.as<Gather>() != nullptr && i == 0) {
      addressed_.insert(gathered_source(node).id());
    } else {
      readers_[node.input(i).id()].push_back(
          {reader.root, reader.expression, read_of_input(node, reader.read, i)});
    }
  }
}

void Fusion::store_operands(Value loop_op) {
  stored_.push_back(loop_op);
  const auto* result = loop_op.as<Loop>();
  addressed_.insert(loop_op.input(result != nullptr ? result->source : 0).id());
  if (result == nullptr) return;
  for (auto [carried, end] = carried_.equal_range(result->loop); carried != end; ++carried) {
    addressed_.insert(loop_op.input(carried->second).id());
  }
}

void Fusion::become_anchor(Value node, Value root) {
  anchors_.emplace(root.id(), node);
  for (int i = 0; i < std::ssize(node.node().inputs); ++i) {
    readers_[node.input(i).id()].push_back({root, i, read_by_anchor(node, i)});
  }
}

}  // namespace roost
