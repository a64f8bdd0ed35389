#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "tensor/queue.h"

namespace roost {

class DeviceState;

/// What a kernel writes instead of trapping: an index that was out of range. Kernels store it
/// whole, so that of several faults one remains, and not a mixture.
struct alignas(16) Fault {
  static constexpr int kSiteBits = 24;
  /// As the `place`, it says instead that the driver ended a kernel's loops early.
  static constexpr std::uint64_t kCutShort = (1U << kSiteBits) - 1;

  std::int64_t index = 0;
  /// The size of the axis, above the low kSiteBits bits. Those number the FaultSite from 1, and are
  /// zero while there is no fault.
  std::uint64_t place = 0;
};

/// A node whose indices are checked.
struct FaultSite {
  std::string node;
  /// Whether a negative index counts from the end.
  bool from_end = true;
  bool operator==(const FaultSite&) const = default;
};
using FaultSites = std::shared_ptr<const std::vector<FaultSite>>;

class Status;
using StatusPtr = std::shared_ptr<Status>;

/// Whether a run, or one that fed it, met a fault. A null StatusPtr is known to be clean.
class Status {
 public:
  /// A zeroed word, which also answers for `inherited`. Those that are known to be clean are
  /// dropped, so a loop that feeds its outputs back holds no growing chain.
  static StatusPtr create(DeviceState& device, std::span<const StatusPtr> inherited,
                          FaultSites sites = nullptr);
  /// For work that cannot fault itself: it answers for `inherited`, has no word, and may be null.
  static StatusPtr merge(std::span<const StatusPtr> inherited);

  /// Where kernels write; the address is valid on the device.
  Fault* word() const;
  /// The run has been queued, and ends at this event.
  void ends_at(EventPtr event);
  /// Waits for the run, and raises an Error if it met a fault.
  void check() const;

 private:
  class Word;

  void inherit(std::span<const StatusPtr> statuses);

  /// Those of the runs that may not have finished, the oldest first and this run's last.
  std::vector<std::shared_ptr<Word>> words_;
  /// The first fault of the runs that have, in words; empty if there was none.
  std::string fault_;
};

/// A device's supply of words that its kernels and the host can both reach. Thread-safe.
class StatusWords {
 public:
  /// Gives memory for that many words, which is never freed.
  using Source = std::function<Fault*(std::size_t count)>;

  explicit StatusWords(Source source) : source_(std::move(source)) {}

  Fault* take();
  /// Kernels may write the word until the event.
  void give_back(Fault* word, EventPtr last_write);

 private:
  struct Retired {
    Fault* word;
    EventPtr last_write;
  };

  Source source_;
  std::mutex mutex_;
  std::span<Fault> unused_;
  std::deque<Retired> retired_;
};

}  // namespace roost
