#include "runtime/cache_versions.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "graph/build.h"
#include "graph/ragged_cache.h"
#include "runtime/ops/op_programs.h"
#include "tensor/device_state.h"
#include "tensor/tensor_state.h"

namespace roost {

/// A buffer, and what all its versions share.
struct CacheWrite::Lineage {
  explicit Lineage(Tensor whole) : memory(std::move(whole)) {}

  /// It is the caller's own if it is borrowed.
  const Tensor memory;
  /// How many saved cells are kept for its older versions.
  std::atomic<std::int64_t> saved_cells = 0;

  /// For what follows, and for its Undo nodes.
  std::mutex mutex;
  /// The number of the version that may be overwritten.
  std::int64_t newest = 0;
};

/// The way back to a version from the next one. It is empty until there is a next one.
struct CacheWrite::Undo {
  explicit Undo(std::shared_ptr<Lineage> of) : lineage(std::move(of)) {}
  Undo(const Undo&) = delete;
  Undo& operator=(const Undo&) = delete;
  ~Undo() {
    if (saved) lineage->saved_cells -= saved->cells.size();
    // A long chain would overflow the stack.
    while (next != nullptr && next.use_count() == 1) next = std::exchange(next->next, nullptr);
  }

  std::shared_ptr<Lineage> lineage;
  std::optional<Saved> saved;
  std::shared_ptr<Undo> next;
};

namespace {

using Lineage = CacheWrite::Lineage;
using Undo = CacheWrite::Undo;
using Rows = CacheWrite::Rows;

constexpr int kTokenAxis = 2;

Tensor copy_of_rows(const Tensor& cache, const Shape& ends, std::int64_t length, Queue& queue) {
  // Only the sizes of operands become symbols, so an empty one brings the length.
  const std::array operands = {cache,
                               tensor(ends.data(), DType::int64, {std::ssize(ends)}, host_device()),
                               tensor(nullptr, DType::uint8, {0, length}, host_device())};
  const auto trace = [](Graph& /*graph*/, const Values& in) {
    return Values{rows_before(in[0], in[1], in[2].dim(1))};
  };
  Tensor copy = ops::run_op({"copy of a cache"}, operands, Stream{queue.handle()}, trace).front();
  Buffer& buffer = *copy.state().buffer;
  buffer.device().counters().bytes_copied += static_cast<std::int64_t>(buffer.size());
  return copy;
}

void put_back(const Tensor& memory, const CacheWrite::Saved& saved, Queue& queue) {
  const std::array operands = {memory.reshape({-1}), saved.cells.reshape({-1}),
                               saved.positions.reshape({-1})};
  const auto trace = [](Graph& graph, const Values& in) {
    return Values{graph.add(Scatter{.in_place = true},
                            {in[0], in[1], broadcast_to(in[2], in[1].shape())}, in[0].dtype(),
                            in[0].shape())};
  };
  ops::run_op({"undoing a write to a cache"}, operands, Stream{queue.handle()}, trace);
}

class Version final : public Buffer::Deferred {
 public:
  /// With `ends`, it has zeros from those rows on, and later versions write nothing before them.
  Version(std::shared_ptr<Lineage> lineage, std::int64_t number, Shape ends,
          std::shared_ptr<Undo> undo)
      : lineage_(std::move(lineage)),
        number_(number),
        ends_(std::move(ends)),
        undo_(std::move(undo)) {}

  /// That of a tensor which is the whole of one, or only lacks rows of a ragged one's end.
  static Version* of(const Tensor& tensor, const DeviceState& device) {
    const TensorState& state = tensor.state();
    auto* const version = dynamic_cast<Version*>(state.buffer->deferred());
    if (version == nullptr || &state.buffer->device() != &device) return nullptr;
    const Tensor memory = version->lineage()->memory;
    if (state.byte_offset != 0 || state.dtype != memory.dtype() ||
        state.strides != memory.strides()) {
      return nullptr;
    }
    for (int axis = 0; axis < std::ssize(state.shape); ++axis) {
      const bool may_differ = axis == kTokenAxis && version->is_ragged();
      if (!may_differ && state.shape[axis] != memory.shape()[axis]) return nullptr;
    }
    return version;
  }

  bool is_ragged() const { return !ends_.empty(); }

  std::shared_ptr<Lineage> lineage() const {
    const std::lock_guard lock(mutex_);
    return lineage_;
  }

  Buffer& settle() override {
    const std::lock_guard own(mutex_);
    if (!is_settled_) {
      const std::shared_ptr<Lineage> shared = lineage_;
      const std::lock_guard lock(shared->mutex);
      if (number_ == shared->newest) {
        ++shared->newest;
      } else if (!shared->memory.borrowed()) {
        Queue& queue = shared->memory.state().buffer->device().queue();
        lineage_ = std::make_shared<Lineage>(rebuilt(queue));
      }
      undo_.reset();
      is_settled_ = true;
    }
    return *lineage_->memory.state().buffer;
  }

  void wait() const override { lineage()->memory.state().buffer->wait(); }

  /// In the shape of the whole buffer.
  Tensor copy(Queue& queue) const {
    const std::lock_guard own(mutex_);
    const std::lock_guard lock(lineage_->mutex);
    return rebuilt(queue);
  }

  /// Of a ragged one. A run that is under way may write rows that this leaves out.
  Tensor copy_rows(Shape ends, std::int64_t length, Queue& queue) const {
    for (std::size_t i = 0; i < ends.size(); ++i) ends[i] = std::min(ends[i], ends_[i]);
    return copy_of_rows(lineage()->memory, ends, length, queue);
  }

  /// Its lineage, if such a write could now be made there.
  std::shared_ptr<Lineage> open_for(const CacheWrite::Options& write) const {
    const std::lock_guard own(mutex_);
    const std::lock_guard lock(lineage_->mutex);
    if (is_settled_ || number_ != lineage_->newest) return nullptr;
    const Tensor& memory = lineage_->memory;
    if (memory.shape() != write.room) return nullptr;
    if (memory.borrowed()) return number_ == 0 ? lineage_ : nullptr;
    // An old version that is held for ever keeps no more than a copy would take.
    const bool suits = write.rows ? std::ranges::equal(ends_, write.rows->starts, std::less_equal())
                                  : !is_ragged() && lineage_->saved_cells < memory.size();
    return suits ? lineage_ : nullptr;
  }

  /// Gives the number of the next version, unless this is no longer the newest.
  std::optional<std::int64_t> hand_over(std::optional<CacheWrite::Saved> saved,
                                        std::shared_ptr<Undo> next) {
    const std::lock_guard own(mutex_);
    const std::lock_guard lock(lineage_->mutex);
    if (is_settled_ || number_ != lineage_->newest) return std::nullopt;
    if (saved) {
      lineage_->saved_cells += saved->cells.size();
      undo_->saved = std::move(saved);
      undo_->next = std::move(next);
    }
    return ++lineage_->newest;
  }

 private:
  // With both locks held. A run that is under way writes only cells that are put back, or zeroed.
  Tensor rebuilt(Queue& queue) const {
    const Tensor& memory = lineage_->memory;
    if (is_ragged()) return copy_of_rows(memory, ends_, memory.shape()[kTokenAxis], queue);
    std::vector<const CacheWrite::Saved*> later;
    for (const Undo* undo = undo_.get(); undo != nullptr && undo->saved; undo = undo->next.get()) {
      later.push_back(&*undo->saved);
    }
    Tensor copy = duplicate(memory, queue);
    for (; !later.empty(); later.pop_back()) put_back(copy, *later.back(), queue);
    return copy;
  }

  /// It is locked before the lineage's.
  mutable std::mutex mutex_;
  std::shared_ptr<Lineage> lineage_;
  const std::int64_t number_;
  const Shape ends_;
  std::shared_ptr<Undo> undo_;
  bool is_settled_ = false;
};

Tensor tensor_over(std::unique_ptr<Version> version, Shape shape, StatusPtr status) {
  const Tensor memory = version->lineage()->memory;
  const Buffer& shared = *memory.state().buffer;
  auto state = std::make_shared<TensorState>();
  state->buffer = std::make_shared<Buffer>(shared.device(), std::move(version), shared.size());
  if (shared.borrowed()) state->buffer->mark_borrowed();
  state->dtype = memory.dtype();
  state->shape = std::move(shape);
  state->strides = memory.strides();
  state->own_status = std::move(status);
  return Tensor(std::move(state));
}

}  // namespace

CacheWrite::CacheWrite(Tensor past, Options options, DeviceState& device, Queue& queue)
    : past_(std::move(past)), options_(std::move(options)), device_(device), queue_(queue) {
  const Version* const version = Version::of(past_, device_);
  if (version != nullptr && options_.may_claim) lineage_ = version->open_for(options_);
  shares_past_ = lineage_ != nullptr;
  if (!shares_past_) copy_past();
}

void CacheWrite::copy_past() {
  const Version* const version = Version::of(past_, device_);
  const auto copy = [&] {
    if (const Rows* const rows = options_.rows.get()) {
      const std::int64_t length = options_.room[kTokenAxis];
      return version != nullptr && version->is_ragged()
                 ? version->copy_rows(rows->starts, length, queue_)
                 : copy_of_rows(kernel_ready(past_, device_, queue_), rows->starts, length, queue_);
    }
    if (version != nullptr && !version->is_ragged()) return version->copy(queue_);
    if (device_.is_host()) return duplicate(past_.to(host_device()), queue_);
    const bool is_here = &past_.state().buffer->device() == &device_;
    return is_here ? duplicate(past_, queue_) : kernel_ready(past_, device_, queue_);
  };
  lineage_ = std::make_shared<Lineage>(copy());
  // Other threads may read it while a run writes.
  lineage_->memory.state().buffer->mark_filled(0);
  shares_past_ = false;
}

Tensor CacheWrite::memory() const {
  auto state = std::make_shared<TensorState>();
  state->buffer = lineage_->memory.state().buffer;
  state->dtype = past_.dtype();
  state->shape = options_.room;
  state->strides = lineage_->memory.strides();
  // The past of another device was checked as it crossed.
  if (&past_.state().buffer->device() == &device_) state->own_status = past_.state().status();
  return Tensor(std::move(state));
}

bool CacheWrite::must_save() const {
  return shares_past_ && !options_.rows && !lineage_->memory.borrowed();
}

void CacheWrite::claim(std::optional<Saved> saved) {
  const auto new_undo = [&] { return options_.rows ? nullptr : std::make_shared<Undo>(lineage_); };
  undo_ = new_undo();
  if (!shares_past_) return;
  if (const auto number = Version::of(past_, device_)->hand_over(std::move(saved), undo_)) {
    number_ = *number;
    return;
  }
  copy_past();
  undo_ = new_undo();
}

Tensor CacheWrite::present(Shape shape, StatusPtr status) const {
  Shape ends = options_.rows ? options_.rows->ends : Shape();
  return tensor_over(std::make_unique<Version>(lineage_, number_, std::move(ends), undo_),
                     std::move(shape), std::move(status));
}

Tensor offer_for_overwriting(const Tensor& borrowed) {
  const TensorState& state = borrowed.state();
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(state.data()) % 16 == 0;
  if (!is_aligned || state.byte_offset != 0) return borrowed;
  return tensor_over(
      std::make_unique<Version>(std::make_shared<Lineage>(borrowed), 0, Shape(), nullptr),
      borrowed.shape(), nullptr);
}

bool lies_in(const Tensor& present, const Tensor& borrowed) {
  const Buffer& buffer = *borrowed.state().buffer;
  const Version* const version = Version::of(present, buffer.device());
  return version != nullptr && version->lineage()->memory.state().buffer.get() == &buffer &&
         present.shape() == borrowed.shape();
}

}  // namespace roost
