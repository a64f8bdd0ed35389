#include "backends/cuda/execution/step_timer.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "backends/cuda/execution/graph_replay.h"

namespace roost::cuda {
namespace {

// Every window starts with this many kernels that are not its own, enough to make it a graph.
constexpr int kLeadIn = 4;
// Noise grows with a window's length.
constexpr int kLongestWindow = 16;
// From one window to the next the GPU has this much work, so that the host stays ahead of it.
constexpr double kShortestPeriodSeconds = 500e-6;
constexpr double kBudgetSeconds = 2;
constexpr int kMostSamples = 31;

class Stopwatch {
 public:
  void time(GraphReplay& sequence, const Launch& launch) {
    auto* const stream = static_cast<CUstream>(launch.queue.handle());
    ROOST_CUDA(cuEventRecord, start_.get(), stream);
    sequence.run(launch);
    ROOST_CUDA(cuEventRecord, end_.get(), stream);
  }

  /// Waits for the work.
  double seconds() const {
    float milliseconds = 0;
    ROOST_CUDA(cuEventSynchronize, end_.get());
    ROOST_CUDA(cuEventElapsedTime, &milliseconds, start_.get(), end_.get());
    return milliseconds * 1e-3;
  }

 private:
  struct Destroy {
    void operator()(CUevent event) const { driver().cuEventDestroy(event); }
  };
  using Handle = std::unique_ptr<CUevent_st, Destroy>;

  static Handle create() {
    CUevent event = nullptr;
    ROOST_CUDA(cuEventCreate, &event, CU_EVENT_DEFAULT);
    return Handle(event);
  }

  Handle start_ = create();
  Handle end_ = create();
};

double median_seconds(const std::vector<Stopwatch>& watches) {
  std::vector<double> seconds(watches.size());
  std::transform(watches.begin(), watches.end(), seconds.begin(),
                 [](const Stopwatch& watch) { return watch.seconds(); });
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2];
}

// Positions count along runs that follow each other without end: the last kernel comes before 0.
class StepTimer {
 public:
  StepTimer(const BoundKernels& bound, Gpu& gpu, const Launch& launch)
      : bound_(bound), gpu_(gpu), launch_(launch), count_(static_cast<int>(bound.kernels.size())) {}

  std::vector<double> measure() {
    const double run = std::max(seconds_of_run(), 1e-6);
    const int runs = std::max((kLeadIn + std::min(count_, kLongestWindow) + count_ - 1) / count_,
                              static_cast<int>(std::ceil(kShortestPeriodSeconds / run)));
    period_ = runs * count_;
    const double sample_seconds = run * runs * (count_ + 1);
    samples_ = std::min(static_cast<int>(kBudgetSeconds / sample_seconds) | 1, kMostSamples);

    std::vector<double> seconds;
    for (int first = 0; first < count_; first += kLongestWindow) {
      const std::vector<double> windows =
          time_windows(first, std::min(first + kLongestWindow, count_));
      double reached = windows.front();
      for (std::size_t i = 1; i < windows.size(); ++i) {
        // Where noise makes a longer window the quicker, the next kernel's time makes up for it.
        seconds.push_back(std::max(windows[i] - reached, 0.0));
        reached += seconds.back();
      }
    }
    return seconds;
  }

 private:
  /// Some neighbouring kernels, as a graph of their own.
  struct Excerpt {
    KernelSet kernels;
    GraphReplay replay;

    Excerpt(const StepTimer& timer, int begin, int end)
        : kernels(timer.kernels_in(begin, end)),
          replay(std::make_shared<const CallForms>(timer.bound_.plan, kernels),
                 timer.bound_.symbols, timer.gpu_) {}
  };

  KernelSet kernels_in(int begin, int end) const {
    KernelSet kernels;
    kernels.reserve(end - begin);
    for (int position = begin; position < end; ++position) {
      kernels.push_back(bound_.kernels[(position % count_ + count_) % count_]);
    }
    return kernels;
  }

  double seconds_of_run() const {
    Excerpt whole(*this, 0, count_);
    Stopwatch watch;
    for (int run = 0; run < 3; ++run) watch.time(whole.replay, launch_);
    return watch.seconds();
  }

  // The times of the windows that end before `first`, before `first + 1`, ... and before `end`.
  std::vector<double> time_windows(int first, int end) const {
    struct Split {
      Excerpt window;
      Excerpt after;
      std::vector<Stopwatch> watches;
    };
    const int begin = first - kLeadIn;
    std::deque<Split> splits;
    for (int stop = first; stop <= end; ++stop) {
      splits.push_back(
          {{*this, begin, stop}, {*this, stop, end}, std::vector<Stopwatch>(samples_)});
    }
    Excerpt rest(*this, end, begin + period_);
    // Each becomes a graph on its second run.
    for (int run = 0; run < 2; ++run) {
      for (Split& split : splits) {
        split.window.replay.run(launch_);
        split.after.replay.run(launch_);
      }
      rest.replay.run(launch_);
    }
    rest.replay.run(launch_);  // The host gets ahead again.
    for (int sample = 0; sample < samples_; ++sample) {
      for (Split& split : splits) {
        split.watches[sample].time(split.window.replay, launch_);
        split.after.replay.run(launch_);
        rest.replay.run(launch_);
      }
    }
    std::vector<double> seconds;
    seconds.reserve(splits.size());
    for (const Split& split : splits) seconds.push_back(median_seconds(split.watches));
    ROOST_CUDA(cuStreamSynchronize, static_cast<CUstream>(launch_.queue.handle()));
    return seconds;
  }

  const BoundKernels& bound_;
  Gpu& gpu_;
  const Launch& launch_;
  int count_;
  /// The kernels from the start of one window to the start of the next: some whole runs.
  int period_ = 0;
  int samples_ = 0;
};

}  // namespace

std::vector<double> time_kernels(const BoundKernels& bound, Gpu& gpu, const Launch& launch) {
  return StepTimer(bound, gpu, launch).measure();
}

}  // namespace roost::cuda
