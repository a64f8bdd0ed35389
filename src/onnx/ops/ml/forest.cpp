// Every row walks every tree in step, one level at a time. A level is three gathers and no branch,
// so several levels fuse into one kernel on any device.
#include "onnx/ops/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <span>

#include "onnx/limits.h"
#include "onnx/ops/common.h"
#include "onnx/ops/ml/search.h"

namespace roost::onnx {
namespace {

using Link = Forest::Link;
using Test = Forest::Test;

constexpr Gather kInRange{.checked = false};
/// Of rows times trees. A larger batch takes the trees in parts, which bounds its memory.
constexpr std::int64_t kMostWalks = std::int64_t{1} << 25;
constexpr std::int64_t kMostTableElements = std::int64_t{1} << 28;

/// What a leaf gives to a target that it has no vote for.
double neutral(Reduction reduction) {
  if (reduction == Reduction::min) return kInfinity;
  return reduction == Reduction::max ? -kInfinity : 0;
}

double combined(Reduction reduction, double a, double b) {
  if (reduction == Reduction::min) return std::min(a, b);
  return reduction == Reduction::max ? std::max(a, b) : a + b;
}

Value constant_as(Graph& graph, std::span<const double> numbers, DType dtype) {
  if (dtype == DType::float64) return constant_list(graph, numbers);
  return constant_list(graph, std::vector<float>(numbers.begin(), numbers.end()));
}

/// Trees with one kind of test. A walk at a node goes on to node `next` if its row's key in
/// `column` is at most `bound`, and else to the one after that.
class Table {
 public:
  /// A leaf is its own `next`. It reads column 0, whose keys are the lowest, so that its `bound` is
  /// free to say which leaf it is.
  struct Node {
    std::int64_t bound = 0;
    std::int32_t column = 0;
    std::int32_t next = 0;
  };

  /// A feature, with NaN below or above all numbers.
  struct Column {
    std::int64_t feature = 0;
    bool nan_is_high = false;
    auto operator<=>(const Column&) const = default;
  };

  struct Tree {
    std::int32_t root = 0;
    int depth = 0;
    /// The one target that its leaves vote for.
    std::int64_t target = kNoTarget;
  };
  static constexpr std::int64_t kNoTarget = -1;
  static constexpr std::int64_t kManyTargets = -2;

  Table(const Forest& forest, DType dtype)
      : forest_(forest),
        dtype_(dtype),
        placed_(forest.branches.size()),
        leaf_targets_(forest.leaf_count + 1, kNoTarget) {
    for (const Forest::Vote& vote : forest.votes) {
      leaf_targets_[vote.leaf] = merged(leaf_targets_[vote.leaf], vote.target);
    }
    nodes.reserve(forest.branches.size() * 2 + forest.roots.size() + 1);
    for (const Link root : forest.roots) trees.push_back(plant(root));
    silent = plant(~forest.leaf_count);
  }

  std::vector<Node> nodes;
  std::vector<Column> columns = {{}};
  std::vector<Tree> trees;
  /// One more tree, which is one more leaf, with no vote.
  Tree silent;

 private:
  struct Subtree {
    Node top;
    int depth = 0;
    std::int64_t target = kNoTarget;
  };

  /// Keys up to `last`, and above those of the range before, lead to `link`.
  struct Range {
    std::int64_t last = 0;
    Link link = 0;
  };

  static std::int64_t merged(std::int64_t a, std::int64_t b) {
    if (a == kNoTarget || a == b) return b;
    return b == kNoTarget ? a : kManyTargets;
  }

  std::int32_t allocate(int count) {
    if (std::ssize(nodes) > kMostTableElements) fail("its trees have too many nodes");
    nodes.resize(nodes.size() + count);
    return static_cast<std::int32_t>(nodes.size()) - count;
  }

  void put(std::int32_t position, const Subtree& subtree) {
    nodes[position] = subtree.top;
    if (subtree.depth == 0) nodes[position].next = position;
  }

  Tree plant(Link root) {
    const std::int32_t position = allocate(1);
    const Subtree whole = place(root, 0);
    put(position, whole);
    return {position, whole.depth, whole.target};
  }

  std::int32_t column_of(Column column) {
    const auto [entry, added] = column_numbers_.try_emplace(column, columns.size());
    if (added) columns.push_back(column);
    return entry->second;
  }

  /// A binary search among the ranges.
  Subtree search(std::span<const Range> ranges, std::int32_t column, int level) {
    if (ranges.size() == 1) return place(ranges.front().link, level);
    const std::size_t half = ranges.size() / 2;
    const std::int32_t next = allocate(2);
    const Subtree low = search(ranges.first(half), column, level + 1);
    const Subtree high = search(ranges.subspan(half), column, level + 1);
    put(next, low);
    put(next + 1, high);
    return {{ranges[half - 1].last, column, next},
            std::max(low.depth, high.depth) + 1,
            merged(low.target, high.target)};
  }

  Subtree place_comparison(const Forest::Branch& branch, int level) {
    const bool low_is_true = branch.test == Test::at_most || branch.test == Test::below;
    const bool bound_is_low = branch.test == Test::at_most || branch.test == Test::above;
    std::int64_t bound = ordered_key(branch.threshold, dtype_) - (bound_is_low ? 0 : 1);
    if (std::isnan(branch.threshold)) {
      // No number passes.
      bound = low_is_true ? ordered_key(-kInfinity, dtype_) - 1 : ordered_key(kInfinity, dtype_);
    }
    const Range ranges[] = {{bound, low_is_true ? branch.yes : branch.no},
                            {0, low_is_true ? branch.no : branch.yes}};
    return search(ranges, column_of({branch.feature, branch.missing_is_true != low_is_true}),
                  level);
  }

  void add_members(const Forest::Branch& branch, std::vector<std::int64_t>& keys) const {
    const std::span<const double> members =
        branch.test == Test::member ? forest_.sets[branch.set] : std::span(&branch.threshold, 1);
    for (const double member : members) {
      if (!std::isnan(member)) keys.push_back(ordered_key(member, dtype_));
    }
    // NaN is unequal to everything. Its column puts it below all numbers, and so below this.
    if (branch.missing_is_true && branch.test != Test::unequal) keys.push_back(missing_key());
  }

  std::int64_t missing_key() const { return ordered_key(-kInfinity, dtype_) - 1; }

  // Converters spell a set of categories as a chain of equalities, which would be as deep.
  Subtree place_membership(const Forest::Branch& branch, int level) {
    constexpr std::size_t kLongestChain = 1024;
    std::vector<std::int64_t> keys;
    add_members(branch, keys);
    Link inside = branch.yes;
    Link outside = branch.no;
    if (branch.test == Test::unequal) std::swap(inside, outside);
    for (std::size_t links = 0; outside >= 0 && links < kLongestChain; ++links) {
      const Forest::Branch& next = forest_.branches[outside];
      if (next.test != Test::equal || next.feature != branch.feature || next.yes != inside) break;
      add_members(next, keys);
      outside = next.no;
    }
    std::sort(keys.begin(), keys.end());
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    std::vector<Range> ranges;
    for (const std::int64_t key : keys) {
      if (key != missing_key()) ranges.push_back({key - 1, outside});
      ranges.push_back({key, inside});
    }
    if (ranges.empty()) ranges.push_back({0, outside});
    ranges.push_back({0, outside});
    return search(ranges, column_of({branch.feature, false}), level);
  }

  Subtree place(Link link, int level) {
    if (link < 0) return {{.bound = ~link}, 0, leaf_targets_[~link]};
    // Branches may share a subtree.
    Subtree& placed = placed_[link];
    if (placed.depth == 0 && level < kMaxUnrolledSteps) {
      const Forest::Branch& branch = forest_.branches[link];
      placed = branch.test < Test::equal ? place_comparison(branch, level)
                                         : place_membership(branch, level);
    }
    if (placed.depth == 0 || level + placed.depth > kMaxUnrolledSteps) {
      fail("a tree has a cycle, or over {} levels", kMaxUnrolledSteps);
    }
    return placed;
  }

  const Forest& forest_;
  DType dtype_;
  std::vector<Subtree> placed_;
  std::vector<std::int64_t> leaf_targets_;
  std::map<Column, std::int32_t> column_numbers_;
};

/// Trees in lanes of equal length, the deepest first. Where each tree votes for one target, as in
/// boosting, each target has a lane. Otherwise there is one lane.
struct Lanes {
  Lanes(const Table& table, std::int64_t targets) {
    std::map<std::int64_t, std::int64_t> counts;
    for (const Table::Tree& tree : table.trees) {
      length = std::max(length, ++counts[tree.target == Table::kNoTarget ? 0 : tree.target]);
    }
    by_target =
        !counts.contains(Table::kManyTargets) && length * targets <= 2 * std::ssize(table.trees);
    if (!by_target) length = std::ssize(table.trees);
    trees.resize(by_target ? targets : 1);
    for (const Table::Tree& tree : table.trees) {
      trees[by_target ? std::max<std::int64_t>(tree.target, 0) : 0].push_back(tree);
    }
    for (std::vector<Table::Tree>& lane : trees) {
      std::stable_sort(lane.begin(), lane.end(), [](auto a, auto b) { return a.depth > b.depth; });
      lane.resize(length, table.silent);
    }
  }

  int depth_at(std::int64_t position) const {
    int depth = 0;
    for (const auto& lane : trees) depth = std::max(depth, lane[position].depth);
    return depth;
  }

  bool by_target = false;
  std::int64_t length = 0;
  std::vector<std::vector<Table::Tree>> trees;
};

/// A Table as constants, and the keys of the rows that walk it.
class Walker {
 public:
  /// A leaf's `bound` has become what the walk is to give.
  Walker(const Table& table, Value x)
      : column_bits_(std::bit_width(table.columns.size() - 1)),
        is_narrow_(x.dtype() == DType::float32 &&
                   column_bits_ + std::bit_width(table.nodes.size()) < 32),
        nodes_(is_narrow_ ? packed<std::int32_t>(x.graph(), table)
                          : packed<std::int64_t>(x.graph(), table)),
        keys_(is_narrow_ ? keys_of<std::int32_t>(table, x) : keys_of<std::int64_t>(table, x)) {}

  /// From the roots [lanes, trees, 1] to what their leaves hold, [lanes, trees, rows].
  Value walk(Value node, int depth) const {
    const Dims shape = {node.dim(0), node.dim(1), keys_.dim(1)};
    const Value keys = broadcast_to(move_axis(keys_, 0, 1), joined(shape, {keys_.dim(0)}));
    for (int level = 0; level < depth; ++level) {
      const Value word = field(node, 0);
      const Value key = gather(keys, {word & (std::ldexp(1, column_bits_) - 1)}, kInRange);
      node = map(Function::shift_right, word, column_bits_) +
             cast(less(field(node, 1), key), word.dtype());
    }
    return broadcast_to(field(node, 1), shape);
  }

 private:
  Value field(Value node, int index) const {
    return take(pick(nodes_, 1, index), 0, node, kInRange);
  }

  /// [nodes, 2]: `next` and `column` in one word, and then `bound`, in the same cache line.
  template <class Word>
  Value packed(Graph& graph, const Table& table) const {
    std::vector<Word> words;
    words.reserve(table.nodes.size() * 2);
    for (const Table::Node& node : table.nodes) {
      words.push_back(static_cast<Word>(node.next) << column_bits_ | node.column);
      words.push_back(static_cast<Word>(node.bound));
    }
    return reshape(constant_list(graph, words), {std::ssize(table.nodes), 2});
  }

  /// [columns, rows]
  template <class Word>
  static Value keys_of(const Table& table, Value x) {
    Graph& graph = x.graph();
    Ints features;
    std::vector<Word> missing;
    for (const Table::Column& column : table.columns) {
      if (column.feature < 0 || !graph.guards().less(column.feature, x.dim(1))) {
        fail("its trees read feature {}, but the input has shape {}", column.feature,
             shape_text(x));
      }
      features.push_back(column.feature);
      missing.push_back(column.nan_is_high ? std::numeric_limits<Word>::max()
                                           : std::numeric_limits<Word>::min());
    }
    const Value used = take(move_axis(x, 0, 1), 0, constant_list(graph, features), kInRange);
    return select(is_nan(used) | equal(coordinate(graph, used.shape(), 0, DType::int32), 0),
                  unsqueeze(constant_list(graph, missing), 1),
                  cast(ordered_keys(used), dtype_of<Word>()));
  }

  int column_bits_;
  bool is_narrow_;
  Value nodes_;
  Value keys_;
};

/// [leaves + 1, width], where the width is 1 or the number of targets.
std::vector<double> leaf_weights(const Forest& forest, std::int64_t width, Reduction reduction) {
  if (forest.leaf_count >= kMostTableElements / width) {
    fail("{} leaves are too many for {} targets", forest.leaf_count, width);
  }
  std::vector<double> weights((forest.leaf_count + 1) * width, neutral(reduction));
  for (const Forest::Vote& vote : forest.votes) {
    double& weight = weights[vote.leaf * width + (width == 1 ? 0 : vote.target)];
    weight = combined(reduction, weight, vote.weight);
  }
  return weights;
}

/// A leaf that holds its weight's bits saves a gather, which would miss the cache.
void put_weights_in_leaves(Table& table, std::span<const double> weights, DType dtype) {
  for (Table::Node& node : table.nodes) {
    if (node.column != 0) continue;
    const double weight = weights[node.bound];
    node.bound = dtype == DType::float32 ? std::bit_cast<std::int32_t>(static_cast<float>(weight))
                                         : std::bit_cast<std::int64_t>(weight);
  }
}

/// The end of the part of the lanes that starts at `begin`. All its trees take as long as the
/// deepest, so much shallower ones start another part.
std::int64_t end_of_part(const Lanes& lanes, std::int64_t begin, std::int64_t longest) {
  const int depth = lanes.depth_at(begin);
  std::int64_t end = begin + 1;
  while (end < std::min(lanes.length, begin + longest) &&
         lanes.depth_at(end) * 4 + 8 >= depth * 3) {
    ++end;
  }
  return end;
}

Value roots_of(Graph& graph, const Lanes& lanes, std::int64_t begin, std::int64_t end) {
  std::vector<std::int32_t> roots;
  for (const auto& lane : lanes.trees) {
    for (std::int64_t i = begin; i < end; ++i) roots.push_back(lane[i].root);
  }
  return reshape(constant_list(graph, roots), {std::ssize(lanes.trees), end - begin, 1});
}

}  // namespace

Value poll(const Forest& forest, Value x, Reduction reduction, DType total) {
  Graph& graph = x.graph();
  const DType dtype = x.dtype();
  if (forest.targets > kMostTableElements) fail("{} targets are too many", forest.targets);
  for (const Forest::Vote& vote : forest.votes) {
    if (vote.target < 0 || vote.target >= forest.targets) {
      fail("a leaf has a weight for target {}, but there are {}", vote.target, forest.targets);
    }
  }
  if (forest.roots.empty()) return filled(graph, {x.dim(0), forest.targets}, total, 0);

  Table table(forest, dtype);
  const Lanes lanes(table, forest.targets);
  const std::vector<double> weights =
      leaf_weights(forest, lanes.by_target ? 1 : forest.targets, reduction);
  std::optional<Value> by_leaf;
  if (lanes.by_target) {
    put_weights_in_leaves(table, weights, dtype);
  } else {
    by_leaf = reshape(constant_as(graph, weights, dtype), {forest.leaf_count + 1, forest.targets});
  }
  const Walker walker(table, x);

  std::int64_t longest = lanes.length;
  while (longest > 1 &&
         graph.guards().less(kMostWalks, x.dim(0) * (longest * std::ssize(lanes.trees)))) {
    longest = (longest + 1) / 2;
  }
  const bool adds = reduction == Reduction::sum || reduction == Reduction::mean;
  Values parts;
  for (std::int64_t begin = 0, end = 0; begin < lanes.length; begin = end) {
    end = end_of_part(lanes, begin, longest);
    // Stored, so that the walks go tree by tree, and each tree stays in the cache.
    const Value leaves =
        map(Function::copy, walker.walk(roots_of(graph, lanes, begin, end), lanes.depth_at(begin)));
    const Value votes =
        by_leaf
            ? take(move_axis(*by_leaf, 0, 1), 1, squeeze(leaves, 0), kInRange)
            : bitcast(cast(leaves, dtype == DType::float32 ? DType::int32 : DType::int64), dtype);
    parts.push_back(reduce(cast(votes, total), adds ? Reduction::sum : reduction, {1}));
  }
  const Function join = reduction == Reduction::min ? Function::min : Function::max;
  const Value result = move_axis(combine(adds ? Function::add : join, parts), 0, 1);
  if (reduction == Reduction::mean) return result / static_cast<double>(forest.roots.size());
  return adds ? result : select(equal(result, neutral(reduction)), 0, result);
}

}  // namespace roost::onnx
