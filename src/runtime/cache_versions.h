// Tensors that share one buffer, which runs overwrite in place, and that stay values all the same.
//
// Only a run that overwrites the newest version touches the buffer. Anything else that reads a
// version settles it first: the newest keeps the buffer, which no run then writes again, and an
// older one is rebuilt in a buffer of its own.
#pragma once

#include <memory>
#include <optional>

#include "roost/tensor.h"
#include "tensor/buffer.h"

namespace roost {

/// One run's change to a cache.
class CacheWrite {
 public:
  /// Of a RaggedAppend: where each batch entry's new tokens start and end.
  struct Rows {
    Shape starts;
    Shape ends;
  };
  /// Of any other Scatter: what it is about to overwrite, and the row-major positions of that.
  struct Saved {
    Tensor cells;
    Tensor positions;
  };
  struct Options {
    /// The shape of the buffer.
    Shape room;
    /// The layers of a model share theirs.
    std::shared_ptr<const Rows> rows;
    /// Off leaves the past's buffer for a later run to claim.
    bool may_claim = true;
  };

  /// It expects to write the past's own buffer if that is the newest version and has the room, and
  /// else makes a copy.
  CacheWrite(Tensor past, Options options, DeviceState& device, Queue& queue);

  /// The whole buffer, as the run is to be fed it.
  Tensor memory() const;
  /// Whether the past can only be rebuilt from saved cells.
  bool must_save() const;
  /// Takes the buffer over from the past. If another thread came first, it makes a copy after all.
  void claim(std::optional<Saved> saved);
  /// The new version, once the run is queued.
  Tensor present(Shape shape, StatusPtr status) const;

  struct Lineage;
  struct Undo;

 private:
  void copy_past();

  Tensor past_;
  Options options_;
  DeviceState& device_;
  Queue& queue_;
  std::shared_ptr<Lineage> lineage_;
  /// The new version's.
  std::shared_ptr<Undo> undo_;
  std::int64_t number_ = 0;
  bool shares_past_ = false;
};

/// The same elements as a row-major borrowed tensor, which one run may overwrite where they lie.
/// Nothing is saved, so that run must be the only one to read the result.
Tensor offer_for_overwriting(const Tensor& borrowed);
/// Whether it is what a run made of such an offer, in place.
bool lies_in(const Tensor& present, const Tensor& borrowed);

}  // namespace roost
