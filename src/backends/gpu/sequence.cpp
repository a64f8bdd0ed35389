#include "backends/gpu/sequence.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "roost/cancel.h"

namespace roost::gpu {
namespace {

/// A longer loop replays a recording of about this many, with its addresses patched each time.
constexpr std::int64_t kMostUnrolledKernels = 1024;

}  // namespace

Sequence::Sequence(const PlanKernels& kernels, Shape symbols, std::span<const StepLoop> loops,
                   const HostSteps& on_host, const Launch& launch)
    : device_(*kernels.platform().device()),
      symbols_(std::move(symbols)),
      plan_slots_(static_cast<int>(launch.slots.size())),
      parts_(1) {
  const std::span all(kernels.all());
  std::size_t step = 0;
  for (const StepLoop& loop : loops) {
    for (; std::cmp_less(step, loop.first_step); ++step) add_step(all[step], on_host, {});
    const std::span body = all.subspan(step, loop.end_step - loop.first_step);
    step += body.size();
    const std::int64_t trips = loops_.emplace_back(loop, symbols_).trips();
    const std::int64_t unrolled =
        std::max<std::int64_t>(kMostUnrolledKernels / std::ssize(body), 1);
    Trip trip{loops_.size() - 1};
    if (trips > unrolled) {
      parts_.push_back({.rounds = trips / unrolled});
      for (; trip.number < unrolled; ++trip.number) add_trip(body, on_host, trip);
      trip.number *= parts_.back().rounds;
      parts_.emplace_back();
    }
    for (; trip.number < trips; ++trip.number) add_trip(body, on_host, trip);
  }
  for (; step < all.size(); ++step) add_step(all[step], on_host, {});

  for (Part& part : parts_) {
    for (Stretch& stretch : part.stretches) {
      if (stretch.on_host != nullptr) continue;
      stretch.replay =
          stretch.copies.empty()
              ? kernels.recorder(stretch.kernels)(symbols_, launch)
              : kernels.platform().prepare(kernels.plan(), stretch.copies)(symbols_, launch);
    }
  }
}

void Sequence::add_step(const LoadedKernel& kernel, const HostSteps& on_host,
                        std::optional<Trip> trip) {
  Part& part = parts_.back();
  if (const auto host = on_host.find(kernel.step); host != on_host.end()) {
    part.stretches.push_back({.on_host = &host->second, .trip = trip});
    return;
  }
  if (part.stretches.empty() || part.stretches.back().on_host != nullptr) {
    part.stretches.emplace_back();
  }
  Stretch& stretch = part.stretches.back();
  if (stretch.copies.empty()) {
    if (!trip) {
      stretch.kernels = {&kernel - stretch.kernels.size(), &kernel + 1};
      return;
    }
    stretch.copies.assign(stretch.kernels.begin(), stretch.kernels.end());
  }
  LoadedKernel& own = stretch.copies.emplace_back(kernel);
  stretch.kernels = stretch.copies;
  if (!trip) return;
  const std::vector<StepLoop::Moving>& moving = loops_[trip->loop].loop().moving;
  for (Pointer& pointer : own.kernel.pointers) {
    const auto found = std::ranges::find(moving, pointer.slot, &StepLoop::Moving::slot);
    if (found == moving.end()) continue;
    pointer.slot = plan_slots_ + part.slot_count + static_cast<int>(found - moving.begin());
  }
}

void Sequence::add_trip(std::span<const LoadedKernel> kernels, const HostSteps& on_host,
                        Trip trip) {
  for (const LoadedKernel& kernel : kernels) add_step(kernel, on_host, trip);
  parts_.back().trips.push_back(trip);
  parts_.back().slot_count += static_cast<int>(loops_[trip.loop].loop().moving.size());
}

void Sequence::advance(std::span<const std::int64_t> symbols) {
  for (Part& part : parts_) {
    for (Stretch& stretch : part.stretches) {
      if (stretch.replay) stretch.replay->advance(symbols);
    }
  }
  for (BoundLoop& loop : loops_) loop = BoundLoop(loop.loop(), symbols);
  symbols_.assign(symbols.begin(), symbols.end());
}

Launch Sequence::in_round(const Launch& launch, const Part& part, std::int64_t trips_done) {
  if (part.trips.empty()) return launch;
  slots_.assign(launch.slots.begin(), launch.slots.end());
  for (const Trip& trip : part.trips) {
    const BoundLoop& loop = loops_[trip.loop];
    for (std::size_t moving = 0; moving < loop.loop().moving.size(); ++moving) {
      slots_.push_back(loop.address(moving, trips_done + trip.number, launch.slots));
    }
  }
  return {launch.queue, slots_, launch.status, launch.other_runs};
}

void Sequence::run(const Launch& launch) {
  for (Part& part : parts_) {
    for (std::int64_t round = 0; round < part.rounds; ++round) {
      if (round > 0) CancelScope::check();
      const std::int64_t trips_done = round * std::ssize(part.trips);
      const Launch own = in_round(launch, part, trips_done);
      for (Stretch& stretch : part.stretches) {
        if (stretch.replay) {
          stretch.replay->run(own);
          continue;
        }
        if (const std::optional<Trip>& trip = stretch.trip) {
          loops_[trip->loop].move_to(trips_done + trip->number, slots_);
        }
        stretch.on_host->run(own, symbols_, device_);
      }
    }
  }
}

std::vector<double> Sequence::time(const Launch& launch) {
  std::vector<double> seconds;
  for (Stretch& stretch : parts_.front().stretches) {
    if (stretch.replay) {
      const std::vector<double> part = stretch.replay->time(launch);
      if (part.empty()) return {};
      seconds.insert(seconds.end(), part.begin(), part.end());
    } else {
      const auto start = std::chrono::steady_clock::now();
      stretch.on_host->run(launch, symbols_, device_);
      seconds.push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }
  return seconds;
}

}  // namespace roost::gpu
