#include "backends/cpu/kernels/bands.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "backends/cpu/kernels/depthwise.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/threads/parallel_copy.h"
#include "tensor/buffer.h"

namespace roost::cpu {
namespace {

/// What a band's images and the weights may take of the second-level cache.
constexpr std::int64_t kCacheBytes = 512 << 10;
/// A thread's part of a smaller image stays in its cache from one step to the next anyway.
constexpr std::int64_t kLeastBytesPerThread = 256 << 10;
/// Bands overlap, so some lines are widened twice. An element's trip to memory and back takes
/// longer than this many more multiplications.
constexpr double kAffordableProducts = 12;

/// An image that lies between two steps.
struct Image {
  int slot = 0;
  std::int64_t width = 0;
  std::int64_t pixel_bytes = 0;

  std::int64_t line_bytes() const { return width * pixel_bytes; }
};

struct Band {
  Range lines;
  /// Those of the wide image that it needs.
  Range wide_lines;
};

struct SlotBytes {
  int slot = 0;
  std::int64_t bytes = 0;
};

/// A frame in which some slots lie elsewhere.
class MovedFrame {
 public:
  explicit MovedFrame(const Frame& frame)
      : slots_(frame.slots.begin(), frame.slots.end()), status_(frame.status) {}

  void move(int slot, std::byte* to) { slots_[slot] = to; }

  /// Puts only these lines in `scratch`. Kernels go on counting from line 0, which is never read.
  Block move(const Image& image, Range lines, Scratch& scratch) {
    const std::int64_t line = image.line_bytes();
    const auto start = std::bit_cast<std::intptr_t>(scratch.reserve(lines.count * line));
    move(image.slot, std::bit_cast<std::byte*>(start - lines.first * line));
    return {slots_[image.slot], image.pixel_bytes};
  }

  Frame frame() const { return {slots_, status_}; }

 private:
  std::vector<std::byte*> slots_;
  Fault* status_;
};

class BandedKernel final : public Kernel {
 public:
  BandedKernel(const BoundBottleneck& bound, std::shared_ptr<const GemmKernel> widen)
      : widen_(std::move(widen)),
        filter_(std::static_pointer_cast<const DepthwiseKernel>(bound.kernels[1])),
        narrow_(bound.bottleneck.narrows
                    ? std::static_pointer_cast<const GemmKernel>(bound.kernels[2])
                    : nullptr),
        wide_(image_of(bound, 0, filter_->walk().last_axis().input)),
        filtered_(image_of(bound, 1, filter_->walk().last_axis().output)),
        output_(sized(bound, bound.steps.back().output)) {
    for (const Step& step : bound.steps.first(bound.steps.size() - 1)) {
      for (const int slot : step.slots_read()) {
        // The parts of a Concat share a slot, and never overlap.
        if (slot != wide_.slot && slot != output_.slot && bound.slot_bytes[slot] != 0)
          inputs_.push_back(sized(bound, slot));
      }
    }
    if (sized(bound, wide_.slot).bytes >= bound.threads * kLeastBytesPerThread) cut(bound);
  }

  bool is_worthwhile() const { return !bands_.empty(); }

  void run(const RunContext& context) const override {
    MovedFrame safe(context);
    const std::vector<BufferPtr> copies = set_aside(context, safe);
    const RunContext shared{safe.frame(), context.queue, context.threads};
    const Staged::Matrix input = widen_->fetch_left(shared);
    parallel_for(context.threads, std::ssize(bands_),
                 [&](std::int64_t band) { run_band(shared, input.block.data, bands_[band]); });
  }

  std::string describe() const override { return fmt::format("in {} bands", bands_.size()); }

 private:
  static Image image_of(const BoundBottleneck& bound, int index, std::int64_t width) {
    const Step& step = bound.steps[index];
    return {step.output, width, step.shape.back().evaluate(bound.symbols) * kBytes<float>};
  }

  static SlotBytes sized(const BoundBottleneck& bound, int slot) {
    return {slot, bound.slot_bytes[slot].evaluate(bound.symbols)};
  }

  /// Leaves no bands if they would not fit the cache, or would repeat too much.
  void cut(const BoundBottleneck& bound) {
    const StripWalk& walk = filter_->walk();
    const std::int64_t lines = walk.line_count();
    const std::int64_t wide_lines = sized(bound, wide_.slot).bytes / wide_.line_bytes();
    const std::int64_t room =
        kCacheBytes - widen_->right_bytes() - (narrow_ ? narrow_->right_bytes() : 0);
    const std::int64_t bytes_per_line =
        divide_up(wide_lines, lines) * wide_.line_bytes() + (narrow_ ? filtered_.line_bytes() : 0);
    if (room < bytes_per_line) return;
    const Tiling tiling = Tiling::quickest(
        {lines, 1},
        {.largest = {room / bytes_per_line, 1}, .row_overhead = 1, .threads = bound.threads});
    std::int64_t widened = 0;
    for (std::int64_t index = 0; index < tiling.count(); ++index) {
      const Range own{tiling[index].row, tiling[index].extent.rows};
      bands_.push_back(
          {own, hull(walk.input_lines(own), bound.bottleneck.has_shortcut ? own : Range())});
      widened += bands_.back().wide_lines.count;
    }
    const double repeated = static_cast<double>(widened) / static_cast<double>(wide_lines) - 1;
    if (repeated * static_cast<double>(widen_->depth()) > kAffordableProducts) bands_.clear();
  }

  /// The memory plan lets the last step overwrite what only earlier ones read. Here they overlap in
  /// time, so such an input is copied first.
  std::vector<BufferPtr> set_aside(const RunContext& context, MovedFrame& frame) const {
    const auto address = [&](int slot) {
      return std::bit_cast<std::intptr_t>(context.slots[slot]);
    };
    std::vector<BufferPtr> copies;
    for (const SlotBytes& input : inputs_) {
      const std::int64_t lead = address(input.slot) - address(output_.slot);
      if (lead >= output_.bytes || -lead >= input.bytes) continue;
      std::byte* copy = copies.emplace_back(context.allocate(input.bytes))->data();
      copy_in_parallel(context.threads,
                       {context.slots[input.slot], static_cast<std::size_t>(input.bytes)}, copy);
      frame.move(input.slot, copy);
    }
    return copies;
  }

  void run_band(const Frame& shared, const std::byte* input, const Band& band) const {
    thread_local Scratch wide_scratch;
    thread_local Scratch filtered_scratch;
    MovedFrame own(shared);
    const Block wide = own.move(wide_, band.wide_lines, wide_scratch);
    const Block filtered = narrow_ ? own.move(filtered_, band.lines, filtered_scratch) : Block();
    widen_->run_rows(own.frame(), input, band.wide_lines * wide_.width, /*result_is_cold=*/false);
    filter_->run_lines(own.frame(), wide, band.lines);
    if (narrow_ == nullptr) return;
    narrow_->run_rows(own.frame(), filtered.data, band.lines * filtered_.width,
                      /*result_is_cold=*/true);
  }

  std::shared_ptr<const GemmKernel> widen_;
  std::shared_ptr<const DepthwiseKernel> filter_;
  /// May be null.
  std::shared_ptr<const GemmKernel> narrow_;
  Image wide_;
  Image filtered_;
  /// What the steps before the last one read.
  std::vector<SlotBytes> inputs_;
  SlotBytes output_;
  std::vector<Band> bands_;
};

}  // namespace

KernelPtr bind_bands(const BoundBottleneck& bound) {
  // Some convolutions have better kernels than the plain GEMM.
  auto widen = std::dynamic_pointer_cast<const GemmKernel>(bound.kernels.front());
  if (widen == nullptr || (bound.bottleneck.narrows &&
                           dynamic_cast<const GemmKernel*>(bound.kernels[2].get()) == nullptr)) {
    return nullptr;
  }
  auto kernel = std::make_unique<BandedKernel>(bound, std::move(widen));
  return kernel->is_worthwhile() ? std::move(kernel) : nullptr;
}

}  // namespace roost::cpu
