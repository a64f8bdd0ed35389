#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <list>

#include "tensor/device_state.h"

namespace roost {
namespace {

class HostQueue final : public Queue {
 public:
  explicit HostQueue(Counters& counters) : counters_(counters) {}

  void wait_for(const EventPtr& event) override {
    if (event != nullptr) event->wait();
  }
  EventPtr record() override { return nullptr; }

  // No bus is crossed, so neither of these counts as a transfer.
  void upload_padded(std::byte* to, const std::byte* host, std::size_t bytes,
                     std::size_t /*padding*/) override {
    if (bytes != 0) std::memcpy(to, host, bytes);
  }
  void download(std::byte* host, const std::byte* from, std::size_t bytes) override {
    upload(host, from, bytes);
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    upload(to, from, bytes);
    counters_.bytes_copied += static_cast<std::int64_t>(bytes);
  }

  void* handle() const override { return nullptr; }

 private:
  Counters& counters_;
};

std::size_t physical_memory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

class Host final : public DeviceState {
 public:
  Host()
      : DeviceState({.name = "cpu", .is_host = true, .total_memory = physical_memory()}),
        queue_(std::make_shared<HostQueue>(counters())) {}

  Queue& queue() override { return *queue_; }
  std::shared_ptr<Queue> make_queue() override { return queue_; }
  std::shared_ptr<Queue> queue_for(Stream /*stream*/) override { return queue_; }
  Queue& upload_queue() override { return *queue_; }
  void wait_until_idle() override {}

  void check_reachable(std::span<const std::byte> /*memory*/) override {}

 private:
  std::byte* acquire(std::size_t bytes) override { return try_allocate_host(bytes); }
  void release(std::byte* data) override { std::free(data); }

  Fault* allocate_shared_words(std::size_t count) override {
    return word_pages_.emplace_back(count).data();
  }

  std::shared_ptr<Queue> queue_;
  std::list<std::vector<Fault>> word_pages_;
};

}  // namespace

Device host_device() {
  // Never destroyed: tensors in other static objects may outlive any destructor of ours.
  static const auto* const host = new Device(std::make_shared<Host>());
  return *host;
}

}  // namespace roost
