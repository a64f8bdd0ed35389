#include <algorithm>

#include "backends/cpu/expression/conversions.h"
#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/expression/strided_copy.h"
#include "backends/cpu/kernels/combiner.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/kernels/sliding.h"
#include "backends/cpu/kernels/staged.h"

namespace roost::cpu {
namespace {

using Stretch = StripWalk::Stretch;

class PoolKernel final : public Kernel {
 public:
  explicit PoolKernel(const StepBinding& binding)
      : reduction_(std::get<Pool>(binding.step.op).reduction),
        dtype_(binding.step.inputs[0].dtype()),
        form_(Staged::form_for(binding.step)),
        combiner_(reduction_, dtype_, form_),
        image_(Staged::image(binding)),
        walk_(binding),
        result_(Result::by_rows(binding)) {
    for (const SlidingAxis& axis : sliding_axes(binding)) image_pixels_ *= axis.input;
  }

  void run(const RunContext& context) const override {
    const Staged::Matrix image = image_.fetch(context);
    walk_.run(context.threads, [&](const Tile& tile, const Tile& strip) {
      thread_local Scratch scratch;
      thread_local Scratch byte_scratch;
      const MutableBlock lanes = result_.staging(context, tile, scratch);
      const MutableBlock to = form_ == Form::stored ? byte_scratch.matrix(tile.extent, 1) : lanes;
      for (const Stretch& stretch : walk_.stretches(strip)) {
        const Extent extent{stretch.count, tile.extent.columns};
        if (reduction_ != Reduction::argmax) {
          reduce(image.block, stretch.taps, to.from(stretch.first), extent);
          continue;
        }
        visit_lane(dtype_, [&](auto lane) {
          search<decltype(lane)>(image.block, stretch.taps, to.from(stretch.first), extent);
        });
      }
      if (form_ == Form::stored) {
        const Block bytes = to;
        widening_loop(dtype_)(&bytes, lanes, tile.extent);
      }
      result_.store(context, tile, lanes);
    });
  }

  std::string describe() const override {
    return image_.is_copied() ? "pooling of a staged copy" : "pooling";
  }

 private:
  /// A large window is reduced in groups of taps, which keeps its sum accurate.
  void reduce(const Block& image, std::span<const Tap> taps, MutableBlock to, Extent extent) const {
    constexpr std::size_t kGroup = 128;
    thread_local Scratch scratch;
    for (std::size_t first = 0; first == 0 || first < taps.size(); first += kGroup) {
      const MutableBlock part = first == 0 ? to : scratch.matrix(extent, combiner_.element_bytes());
      reduce_in_order(image, taps.subspan(first, std::min(kGroup, taps.size() - first)), part,
                      extent);
      if (first > 0) combiner_.combine(to, part, to, extent);
    }
  }

  void reduce_in_order(const Block& image, std::span<const Tap> taps, MutableBlock to,
                       Extent extent) const {
    if (taps.empty()) return combiner_.clear(to, extent);
    const auto cells = [&](const Tap& tap) {
      return Block{image.row(tap.pixel), image.pitch * walk_.stride()};
    };
    Block so_far = cells(taps.front());
    for (const Tap& tap : taps.subspan(1)) {
      combiner_.combine(so_far, cells(tap), to, extent);
      so_far = to;
    }
    copy_block(so_far, to, extent, combiner_.element_bytes());
  }

  template <class T>
  void search(const Block& image, std::span<const Tap> taps, MutableBlock to, Extent extent) const {
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      const std::int64_t shift = row * walk_.stride();
      for (std::int64_t channel = 0; channel < extent.columns; ++channel) {
        const Tap* winner = nullptr;
        T best{};
        for (const Tap& tap : taps) {
          const T value = element<T>(image.row(tap.pixel + shift), channel);
          if (winner != nullptr && !displaces(value, best, true)) continue;
          winner = &tap;
          best = value;
        }
        set_element<std::int64_t>(to.row(row), channel,
                                  winner == nullptr ? 0 : (winner->pixel + shift) % image_pixels_);
      }
    }
  }

  Reduction reduction_;
  DType dtype_;
  /// Of the image and its combined cells.
  Form form_;
  Combiner combiner_;
  Staged image_;
  StripWalk walk_;
  Result result_;
  std::int64_t image_pixels_ = 1;
};

}  // namespace

KernelPtr bind_pool(const StepBinding& binding) { return std::make_unique<PoolKernel>(binding); }

}  // namespace roost::cpu
