#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "tensor/queue.h"

namespace roost {

class DeviceState;

/// What a kernel writes to the status word instead of trapping.
enum class Fault : std::uint8_t { none, index_out_of_range };

class Status;
using StatusPtr = std::shared_ptr<Status>;

/// Whether a run, or one that fed it, met a fault. A null StatusPtr is known to be clean.
class Status {
 public:
  /// A zeroed word, which also answers for `inherited`. Those that are known to be clean are
  /// dropped, so a loop that feeds its outputs back holds no growing chain.
  static StatusPtr create(DeviceState& device, std::span<const StatusPtr> inherited);
  /// For work that cannot fault itself: it answers for `inherited`, has no word, and may be null.
  static StatusPtr merge(std::span<const StatusPtr> inherited);

  /// Where kernels write a Fault; the address is valid on the device.
  std::uint32_t* word() const;
  /// The run has been queued, and ends at this event.
  void ends_at(EventPtr event);
  /// Waits for the run, and raises an Error if it met a fault.
  void check() const;

 private:
  class Word;

  void inherit(std::span<const StatusPtr> statuses);

  /// Those of the runs that may not have finished, the oldest first and this run's last.
  std::vector<std::shared_ptr<Word>> words_;
  /// From the runs that have.
  Fault fault_ = Fault::none;
};

/// A device's supply of words that its kernels and the host can both reach. Thread-safe.
class StatusWords {
 public:
  /// Gives memory for that many words, which is never freed.
  using Source = std::function<std::uint32_t*(std::size_t count)>;

  explicit StatusWords(Source source) : source_(std::move(source)) {}

  std::uint32_t* take();
  /// Kernels may write the word until the event.
  void give_back(std::uint32_t* word, EventPtr last_write);

 private:
  struct Retired {
    std::uint32_t* word;
    EventPtr last_write;
  };

  Source source_;
  std::mutex mutex_;
  std::span<std::uint32_t> unused_;
  std::deque<Retired> retired_;
};

}  // namespace roost
