#pragma once

#include <functional>
#include <memory>

namespace roost::capi {

/// Runs jobs in order on up to two threads, which exist only while there is work.
class Background {
 public:
  Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  /// Waits for the jobs, unless one of them is the caller. The rest then still run.
  ~Background();

  /// The job must not throw.
  void submit(std::function<void()> job);

 private:
  struct State;
  static void work(const std::shared_ptr<State>& state);

  std::shared_ptr<State> state_;
};

}  // namespace roost::capi
