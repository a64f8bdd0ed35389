#include "backends/cpu/kernels/staged.h"

#include <algorithm>

#include "backends/cpu/integer_gemm.h"
#include "tensor/buffer.h"
#include "tensor/fail.h"

namespace roost::cpu {

Form Staged::form_for(const Step& step) {
  const auto* pool = std::get_if<Pool>(&step.op);
  const bool compares_bytes = pool != nullptr && pool->reduction == Reduction::max &&
                              (step.dtype == DType::int8 || step.dtype == DType::uint8);
  return compares_bytes || terms_per_word(step) > 1 ? Form::stored : Form::lanes;
}

Staged::Staged(const StepBinding& binding, const MatrixAxes& axes)
    : formula_(binding.step.inputs[0], binding.symbols, axes, form_for(binding.step)) {
  const MatrixAccess* load = formula_.as_load();
  is_copied_ = load == nullptr || !load->rows.is_linear() ||
               !load->columns.is_contiguous(formula_.element_bytes());
  pitch_ = is_copied_ ? formula_.extent().columns * formula_.element_bytes() : load->rows.stride();
}

Staged Staged::image(const StepBinding& binding) {
  return {binding, MatrixAxes::last(binding.step.inputs[0].shape.size())};
}

Staged Staged::padded_image(const StepBinding& binding) {
  Staged staged = image(binding);
  staged.padded_ = sliding_axes(binding);
  if (std::all_of(staged.padded_.begin(), staged.padded_.end(), [](const SlidingAxis& axis) {
        return axis.pad == 0 && axis.reach() <= axis.input;
      })) {
    return staged;
  }
  if (contraction_of(binding.step.op) != nullptr) {
    if (const std::optional<Expression> padding = ContractionOperands(binding.step).padding)
      staged.padding_.emplace(*padding, binding.symbols, MatrixAxes(), Form::stored);
  }
  staged.axes_ = staged.padded_;
  staged.is_copied_ = true;
  staged.pitch_ = staged.formula_.extent().columns * staged.formula_.element_bytes();
  std::int64_t pixels = binding.step.shape[0].evaluate(binding.symbols);
  for (SlidingAxis& axis : staged.padded_) {
    axis.input = axis.reach();
    axis.pad = 0;
    staged.padded_lines_ = pixels;
    std::int64_t bytes = 0;
    if (__builtin_mul_overflow(pixels, axis.input, &pixels) ||
        __builtin_mul_overflow(pixels, staged.pitch_, &bytes)) {
      fail("the padded input of a convolution is too large to address");
    }
  }
  return staged;
}

Staged::Matrix Staged::fetch(const RunContext& context) const {
  if (!is_copied_) {
    const MatrixAccess& load = *formula_.as_load();
    return {.block = {context.slots[load.slot] + load.offset, pitch_}};
  }
  const std::int64_t width = axes_.empty() ? 0 : padded_.back().input;
  const std::int64_t rows = axes_.empty() ? formula_.extent().rows : padded_lines_ * width;
  if (rows * pitch_ == 0) return {};
  BufferPtr buffer = context.allocate(rows * pitch_);
  const MutableBlock to{buffer->data(), pitch_};
  if (axes_.empty()) {
    write_all(context, formula_, to);
  } else {
    const int padding = padding_byte(context);
    const Tiling tiling({padded_lines_, 1},
                        {kTaskElements / (width * formula_.extent().columns), 1});
    parallel_for(context.threads, tiling.count(), [&](std::int64_t task) {
      const Tile lines = tiling[task];
      for (std::int64_t line = lines.row; line < lines.row + lines.extent.rows; ++line) {
        write_padded_line(context, line, padding, to.from(line * width));
      }
    });
  }
  return {to, std::move(buffer)};
}

int Staged::padding_byte(const Frame& frame) const {
  std::byte byte{0};
  if (padding_) padding_->write(frame, {.extent = {1, 1}}, {&byte});
  return std::to_integer<int>(byte);
}

void Staged::write_padded_line(const Frame& frame, std::int64_t line, int padding,
                               MutableBlock to) const {
  const SlidingAxis& last = axes_.back();
  const std::int64_t width = last.reach();
  const std::int64_t begin = std::clamp<std::int64_t>(last.pad, 0, width);
  std::int64_t end = std::clamp(last.pad + last.input, begin, width);
  std::int64_t pixel = begin - last.pad;
  std::int64_t stride = last.input;
  for (auto axis = axes_.rbegin() + 1; axis != axes_.rend(); ++axis) {
    const std::int64_t position = line % axis->reach() - axis->pad;
    line /= axis->reach();
    if (position < 0 || position >= axis->input) end = begin;
    pixel += position * stride;
    stride *= axis->input;
  }
  std::memset(to.data, padding, begin * pitch_);
  formula_.write(frame, {pixel + line * stride, 0, {end - begin, formula_.extent().columns}},
                 to.from(begin));
  std::memset(to.row(end), padding, (width - end) * pitch_);
}

}  // namespace roost::cpu
