// What the attention kernels of every platform share.
#pragma once

#include "backends/gpu/families/family.h"

namespace roost::gpu {

/// Head, counted over the batch too; position; and feature or key.
inline const AxisGroups kByHead = {{0, 2}, {2, 3}, {3, 4}};

/// The sizes of an Attention node or step.
struct AttentionShape {
  explicit AttentionShape(Value node);
  explicit AttentionShape(const Step& step);

  DType dtype;
  /// Over the whole batch.
  Dim query_heads;
  Dim key_heads;
  /// How many heads of the query share one of the key.
  Dim group;
  Dim queries;
  Dim keys;
  /// The features of a key and of a value; 0 if either count is not constant.
  int depth = 0;
  int width = 0;

  Dim tile_count(int tile_queries) const { return query_heads * ceil_div(queries, tile_queries); }

 private:
  template <class Input>
  AttentionShape(DType dtype, const AttentionOperands<Input>& in);
};

/// The step's key or value. A pool is repeated for each entry of the batch, so that heads count
/// over the batch as they do without pages.
Expression per_batch_entry(const Step& step, const Expression& cache);

/// Whether a bias is a few maps of terms that each repeat along queries or keys, as decomposed
/// relative positions are. It is then computed sooner than it is stored and read. See
/// Absorbs::reshapes.
bool is_sum_of_broadcasts(Value bias, const AttentionShape& shape);

/// Writes the op's constants, the sizes `keys` and `queries`, and Bias. With pages, also Pages,
/// indexed (head of the keys, key), and the size `pool_rows`. kWidth is one of `width_parts`
/// equal parts of a value.
void write_attention(KernelWriter& writer, const Step& step, int bias_lanes, int width_parts = 1);

/// For Step::appends: writes kNewKeys, their count, which may be 0; NewKeys; and FirstNewKeys,
/// whose first element in each head is the position of the first of them. The same for the values.
void write_appends(KernelWriter& writer, const Step& step, int lanes);

}  // namespace roost::gpu
