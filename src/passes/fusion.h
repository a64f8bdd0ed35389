#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "graph/backend.h"
#include "graph/loops.h"

namespace roost {

/// How an expression reaches a value.
struct Read {
  /// From the expression's elements to the value's.
  Layout layout;
  /// False if the reader needs the value in memory.
  bool may_compute = true;
};

/// Decides which values are stored, and which are computed where they are read.
///
/// Each stored value is the root of a kernel. Maps and gathers that serve one expression alone
/// join it, and so does at most one other op, the kernel's anchor.
class Fusion {
 public:
  /// With `fuse` off, only views are folded into their readers.
  Fusion(const Values& roots, const Backend& backend, bool fuse);

  /// Each after those that it reads. Loop ops are among them, though they have no kernel.
  const Values& stored() const { return stored_; }
  std::optional<int> loop_of(Value value) const { return loops_.loop_of(value); }
  std::optional<Value> anchor_of(Value root) const;
  /// The kernel that takes an anchor.
  const Match& match_of(Value anchor) const { return matches_.at(anchor.id()); }
  /// The Norm that the root's kernel takes of its anchor's first input.
  std::optional<Value> input_norm_of(Value root) const;
  /// See Step::takes_pairs.
  bool takes_pairs(Value root) const { return paired_roots_.contains(root.id()); }
  /// The shape over which the root's result expression runs.
  Dims result_shape(Value root) const;

  /// Whether an expression computes the value in place of loading it.
  bool computes(Value value, const Read& read) const;
  /// How an expression that computes `value` reaches each of its inputs.
  static Read read_of_input(Value value, const Read& read, int input);
  Read read_by_anchor(Value anchor, int input) const;
  /// The stored value that the layout of a gather's first input refers to.
  static Value gathered_source(Value gather);

 private:
  static constexpr int kResult = -1;
  static constexpr int kNormSource = 1 << 30;

  struct Reader {
    /// The stored value whose kernel reads, and the anchor's input, kResult or kNormSource.
    Value root;
    int expression = kResult;
    Read read;
  };

  struct IndexCost {
    int instructions = 0;
    bool loads = false;
  };

  void study(const Values& nodes, const Backend& backend);
  void mark_gate(Value node, std::unordered_map<int, int>& halves);
  void cut_searches(const Values& nodes, const std::unordered_map<int, int>& edges);
  void find_sampling(const Values& nodes);
  void decide(Value node, bool is_root);
  bool is_shareable(Value node) const;
  bool can_join(Value node, const std::vector<Reader>& readers) const;
  bool can_anchor(Value node, const std::vector<Reader>& readers) const;
  bool can_anchor_in_pairs(Value node, const std::vector<Reader>& readers) const;
  bool takes_norm(const Reader& reader) const;
  void read_inputs(Value node, const Reader& reader);
  void become_anchor(Value node, Value root);
  void store_operands(Value loop_op);

  bool fuse_;
  LoopMembers loops_;
  /// For each loop, which of its sources are carried.
  std::unordered_multimap<int, int> carried_;
  Values stored_;
  std::unordered_map<int, Match> matches_;
  std::unordered_map<int, std::vector<Reader>> readers_;
  std::unordered_map<int, Value> anchors_;
  std::unordered_map<int, Value> input_norms_;
  std::unordered_map<int, int> kernel_sizes_;
  std::unordered_set<int> joined_;
  /// What must be in memory, as what a gather or a loop op reads must.
  std::unordered_set<int> addressed_;
  /// The values that follow from positions and from broadcast vectors, as a mask does. Computing
  /// one again is cheaper than storing it.
  std::unordered_map<int, IndexCost> index_costs_;
  /// The same for the positions of gathers, and their weights.
  std::unordered_set<int> sampling_;
  /// Maps that could run in the epilogue of an op that they follow, with that op.
  std::unordered_map<int, Value> epilogues_;
  /// Those of them that come after a map to bytes, which is the better one to store.
  std::unordered_set<int> past_codes_;
  /// The MatMuls that are read in pairs of columns, and the roots whose kernels do that.
  std::unordered_set<int> gated_;
  std::unordered_set<int> paired_roots_;
};

}  // namespace roost
