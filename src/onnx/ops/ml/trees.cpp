// The tree ensembles: their attributes become a Forest, and its votes their outputs.
#include <algorithm>
#include <cmath>
#include <map>

#include "onnx/ops/common.h"
#include "onnx/ops/ml/forest.h"
#include "onnx/ops/ml/models.h"
#include "onnx/ops/ml/scores.h"

namespace roost::onnx {
namespace {

using Link = Forest::Link;
using Test = Forest::Test;

std::vector<double> numbers_in(const OpContext& op, std::string_view name) {
  const Tensor tensor = op.attribute<StoredTensor>(name).load();
  if (tensor.dtype() == DType::string) fail("attribute \"{}\" must hold numbers", name);
  const std::byte* data = tensor.bytes().data();
  std::vector<double> numbers(tensor.size());
  for (double& number : numbers) {
    number = load_scalar(tensor.dtype(), data).real;
    data += size_of(tensor.dtype());
  }
  return numbers;
}

/// A list of floats, or the tensor that stands in for it where doubles are needed.
std::vector<double> numbers_of(const OpContext& op, const std::string& name) {
  if (op.has_attribute(name + "_as_tensor")) return numbers_in(op, name + "_as_tensor");
  const std::span list = op.list<float>(name);
  return {list.begin(), list.end()};
}

template <class List>
List sized(List list, std::string_view name, std::size_t count) {
  if (list.size() != count) {
    fail("attribute \"{}\" has {} elements, but needs {}", name, list.size(), count);
  }
  return list;
}

std::span<const std::int64_t> integers_of(const OpContext& op, std::string_view name,
                                          std::size_t count) {
  return sized(op.list<std::int64_t>(name), name, count);
}

/// All but the test, the threshold and the links.
class BranchReader {
 public:
  BranchReader(const OpContext& op, std::size_t count)
      : features_(integers_of(op, "nodes_featureids", count)),
        missing_(op.list<std::int64_t>("nodes_missing_value_tracks_true")) {}

  Forest::Branch at(std::size_t node, Test test, double threshold) const {
    return {test, node < missing_.size() && missing_[node] != 0, features_[node], threshold};
  }

 private:
  std::span<const std::int64_t> features_;
  std::span<const std::int64_t> missing_;
};

/// Before opset 5, a node is named by the number of its tree and its own.
class NodeNames {
 public:
  void add(std::int64_t tree, std::int64_t node, Link link) {
    trees_[tree].emplace_back(node, link);
  }

  /// Ends the adding, and gives the first node of each tree.
  std::vector<Link> roots() {
    std::vector<Link> roots;
    for (auto& [tree, nodes] : trees_) {
      roots.push_back(nodes.front().second);
      if (!std::is_sorted(nodes.begin(), nodes.end())) std::sort(nodes.begin(), nodes.end());
      const auto twice = std::adjacent_find(nodes.begin(), nodes.end(),
                                            [](auto a, auto b) { return a.first == b.first; });
      if (twice != nodes.end()) fail("tree {} has node {} twice", tree, twice->first);
    }
    return roots;
  }

  Link find(std::int64_t tree, std::int64_t node) const {
    if (const auto known = trees_.find(tree); known != trees_.end()) {
      const Nodes& nodes = known->second;
      // Most converters count from 0.
      if (node >= 0 && node < std::ssize(nodes) && nodes[node].first == node) {
        return nodes[node].second;
      }
      const auto found = std::partition_point(nodes.begin(), nodes.end(),
                                              [&](auto other) { return other.first < node; });
      if (found != nodes.end() && found->first == node) return found->second;
    }
    fail("tree {} has no node {}", tree, node);
  }

 private:
  using Nodes = std::vector<std::pair<std::int64_t, Link>>;
  std::map<std::int64_t, Nodes> trees_;
};

Test test_named(std::string_view mode) {
  constexpr std::string_view kModes[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                         "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::find(std::begin(kModes), std::end(kModes), mode);
  if (found == std::end(kModes)) fail("a node cannot have the mode \"{}\"", mode);
  return static_cast<Test>(found - std::begin(kModes));
}

/// `prefix` starts the names of the leaves' attributes.
Forest read_named_nodes(const OpContext& op, const std::string& prefix, std::int64_t targets) {
  const std::span modes = op.list<std::string>("nodes_modes");
  const std::span trees = integers_of(op, "nodes_treeids", modes.size());
  const std::span ids = integers_of(op, "nodes_nodeids", modes.size());
  const std::span yes = integers_of(op, "nodes_truenodeids", modes.size());
  const std::span no = integers_of(op, "nodes_falsenodeids", modes.size());
  const auto thresholds = sized(numbers_of(op, "nodes_values"), "nodes_values", modes.size());
  const BranchReader reader(op, modes.size());
  const auto is_leaf = [&](std::size_t node) { return std::string_view(modes[node]) == "LEAF"; };

  Forest forest{.targets = targets};
  NodeNames names;
  Link branches = 0;
  for (std::size_t i = 0; i < modes.size(); ++i) {
    names.add(trees[i], ids[i], is_leaf(i) ? ~forest.leaf_count++ : branches++);
  }
  forest.roots = names.roots();
  forest.branches.reserve(branches);
  for (std::size_t i = 0; i < modes.size(); ++i) {
    if (is_leaf(i)) continue;
    Forest::Branch& branch =
        forest.branches.emplace_back(reader.at(i, test_named(modes[i]), thresholds[i]));
    branch.yes = names.find(trees[i], yes[i]);
    branch.no = names.find(trees[i], no[i]);
  }

  const std::vector<double> weights = numbers_of(op, prefix + "_weights");
  const std::span vote_trees = integers_of(op, prefix + "_treeids", weights.size());
  const std::span vote_nodes = integers_of(op, prefix + "_nodeids", weights.size());
  const std::span vote_targets = integers_of(op, prefix + "_ids", weights.size());
  forest.votes.reserve(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    // Old converters gave weights to branches too, where no walk ends.
    const Link link = names.find(vote_trees[i], vote_nodes[i]);
    if (link < 0) forest.votes.push_back({~link, vote_targets[i], weights[i]});
  }
  return forest;
}

/// Each ends at a NaN.
std::vector<std::vector<double>> read_sets(const OpContext& op) {
  std::vector<std::vector<double>> sets;
  if (!op.has_attribute("membership_values")) return sets;
  bool is_open = false;
  for (const double member : numbers_in(op, "membership_values")) {
    if (!is_open) sets.emplace_back();
    is_open = !std::isnan(member);
    if (is_open) sets.back().push_back(member);
  }
  return sets;
}

Forest read_numbered_nodes(const OpContext& op) {
  const std::vector<double> modes = numbers_in(op, "nodes_modes");
  const auto thresholds = sized(numbers_in(op, "nodes_splits"), "nodes_splits", modes.size());
  const std::vector<double> weights = numbers_in(op, "leaf_weights");
  const std::span targets = integers_of(op, "leaf_targetids", weights.size());
  const std::span yes = integers_of(op, "nodes_truenodeids", modes.size());
  const std::span no = integers_of(op, "nodes_falsenodeids", modes.size());
  const std::span yes_is_leaf = integers_of(op, "nodes_trueleafs", modes.size());
  const std::span no_is_leaf = integers_of(op, "nodes_falseleafs", modes.size());
  const BranchReader reader(op, modes.size());
  const auto link = [&](std::int64_t position, bool is_leaf) {
    if (position < 0 || position >= std::ssize(is_leaf ? weights : modes)) {
      fail("there is no {} {}", is_leaf ? "leaf" : "node", position);
    }
    return static_cast<Link>(is_leaf ? ~position : position);
  };

  Forest forest{.sets = read_sets(op), .targets = op.count("n_targets")};
  for (const std::int64_t root : op.list<std::int64_t>("tree_roots")) {
    forest.roots.push_back(link(root, false));
  }
  std::int32_t sets = 0;
  for (std::size_t i = 0; i < modes.size(); ++i) {
    if (std::isnan(modes[i]) || modes[i] < 0 || modes[i] > static_cast<double>(Test::member)) {
      fail("a node cannot have the mode {}", modes[i]);
    }
    const auto test = static_cast<Test>(static_cast<int>(modes[i]));
    Forest::Branch& branch = forest.branches.emplace_back(reader.at(i, test, thresholds[i]));
    branch.yes = link(yes[i], yes_is_leaf[i] != 0);
    branch.no = link(no[i], no_is_leaf[i] != 0);
    if (test == Test::member) branch.set = sets++;
  }
  if (sets > std::ssize(forest.sets)) {
    fail("{} nodes test membership, but there are {} sets", sets, forest.sets.size());
  }
  for (std::size_t i = 0; i < weights.size(); ++i) {
    forest.votes.push_back({forest.leaf_count++, targets[i], weights[i]});
  }
  return forest;
}

Value tree_input(const OpContext& op) {
  return feature_rows(op, op.input(0).dtype() == DType::float64 ? DType::float64 : DType::float32);
}

/// Those that are left out are zero.
Value plus_base_values(const OpContext& op, Value scores) {
  std::vector<double> bases = numbers_of(op, "base_values");
  if (bases.empty()) return scores;
  const std::int64_t count = scores.dim(1).hint();
  if (std::ssize(bases) > count) fail("it has {} base values for {} scores", bases.size(), count);
  bases.resize(count);
  return scores + cast(constant_list(op.graph(), bases), scores.dtype());
}

std::int64_t code_of(const OpContext& op, std::string_view name, int fallback, int last) {
  const std::int64_t code = op.attribute(name, fallback);
  if (code < 0 || code > last) fail("attribute \"{}\" cannot be {}", name, code);
  return code;
}

}  // namespace

Value tree_ensemble(OpContext& op) {
  constexpr Reduction kAggregates[] = {Reduction::mean, Reduction::sum, Reduction::min,
                                       Reduction::max};
  require_float(op.input(0), "X");
  const Value x = tree_input(op);
  const Value scores = poll(read_numbered_nodes(op), x,
                            kAggregates[code_of(op, "aggregate_function", 1, 3)], x.dtype());
  return cast(transformed(scores, static_cast<Transform>(code_of(op, "post_transform", 0, 4))),
              op.input(0).dtype());
}

Values tree_ensemble_classifier(OpContext& op) {
  const std::int64_t classes = class_count(op);
  Forest forest = read_named_nodes(op, "class", classes);
  const auto all_votes = [&](auto holds) {
    return std::all_of(forest.votes.begin(), forest.votes.end(), holds);
  };
  // Converters of two classes give weights to one alone, which then score the second.
  const bool has_one_score = classes == 2 && numbers_of(op, "base_values").size() < 2 &&
                             all_votes([](const Forest::Vote& vote) { return vote.target == 0; });
  if (has_one_score) forest.targets = 1;
  // Classes often tie. Sums in float64 are exact enough that the order of the trees breaks no tie.
  const Value totals = poll(forest, tree_input(op), Reduction::sum, DType::float64);
  const Value scores = cast(plus_base_values(op, totals), DType::float32);

  const bool are_chances = all_votes([](const Forest::Vote& vote) { return vote.weight >= 0; });
  const auto second_wins = [&] {
    return less(are_chances ? 0.5 : 0, pick(scores, 1, forest.targets - 1));
  };
  if (has_one_score) {
    return {
        labels_at(op, second_wins()),
        both_scores(scores, are_chances ? Score::probability : Score::margin, transform_of(op))};
  }
  const bool only_second =
      classes == 2 && all_votes([](const Forest::Vote& vote) { return vote.target == 1; });
  return {labels_at(op, only_second ? second_wins() : reduce(scores, Reduction::argmax, {1})),
          transformed(scores, transform_of(op))};
}

Value tree_ensemble_regressor(OpContext& op) {
  const auto aggregate = op.choice<Reduction>("aggregate_function", {{"SUM", Reduction::sum},
                                                                     {"AVERAGE", Reduction::mean},
                                                                     {"MIN", Reduction::min},
                                                                     {"MAX", Reduction::max}});
  const Value x = tree_input(op);
  const Value scores =
      poll(read_named_nodes(op, "target", op.count("n_targets")), x, aggregate, x.dtype());
  return cast(transformed(plus_base_values(op, scores), transform_of(op)), DType::float32);
}

}  // namespace roost::onnx
