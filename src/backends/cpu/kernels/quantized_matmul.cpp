#include "backends/cpu/kernels/quantized_matmul.h"

#include "backends/cpu/kernels/result.h"
#include "backends/cpu/simd/coded_dots.h"
#include "graph/build.h"

namespace roost::cpu {
namespace {

using simd::kCodeGroupBytes;

// A part of `b`, with a row for each of its columns.
Formula as_lines(const Expression& part, const StepBinding& binding, Form form = Form::lanes) {
  return {part, binding.symbols, MatrixAxes{.rows = {1}, .columns = {0}}, form};
}

class QuantizedMatMulKernel final : public Kernel {
 public:
  QuantizedMatMulKernel(const StepBinding& binding, const ContractionOperands<Expression>& in)
      : format_(in.b.format.value()),
        x_(in.a.values, binding.symbols, MatrixAxes::last(2), Form::lanes),
        codes_(as_lines(in.b.values, binding, Form::stored)),
        scales_(as_lines(in.b.scales.value(), binding)),
        result_(Result::by_rows(binding)) {
    if (in.b.zero_points) zero_points_.emplace(as_lines(*in.b.zero_points, binding));
  }

  void run(const RunContext& context) const override {
    constexpr std::int64_t kTaskBytes = 32 * 1024;
    const std::vector<float> rows = rows_by_field(context);
    const Extent codes = codes_.extent();
    const Extent whole{x_.extent().rows, codes.rows};
    const Tiling tiling(whole, {whole.rows, divide_up(kTaskBytes, codes.columns)});
    parallel_for(context.threads, tiling.count(),
                 [&](std::int64_t task) { multiply(context, tiling[task], rows.data()); });
  }

  std::string describe() const override { return "dot products with packed codes"; }

 private:
  // In the order that CodedDots::vector describes.
  std::vector<float> rows_by_field(const Frame& frame) const {
    thread_local Scratch scratch;
    const auto [count, depth] = x_.extent();
    const Block x = x_.read(frame, {0, 0, x_.extent()}, scratch);
    const std::int64_t fields = 8 / format_.bits;
    std::vector<float> rows(count * depth);
    auto to = rows.begin();
    for (std::int64_t row = 0; row < count; ++row) {
      for (std::int64_t group = 0; group < depth; group += fields * kCodeGroupBytes) {
        for (std::int64_t i = 0; i < fields * kCodeGroupBytes; ++i) {
          *to++ = element<float>(x.row(row),
                                 group + i % kCodeGroupBytes * fields + i / kCodeGroupBytes);
        }
      }
    }
    return rows;
  }

  void multiply(const Frame& frame, const Tile& tile, const float* rows) const {
    thread_local Scratch scratch[4];
    const auto lines_of = [&](const Formula& formula, Scratch& space) {
      return formula.read(frame, {tile.column, 0, {tile.extent.columns, formula.extent().columns}},
                          space);
    };
    simd::CodedDots dots{.bits = format_.bits,
                         .lines = tile.extent.columns,
                         .blocks = scales_.extent().columns,
                         .block_bytes = format_.block * format_.bits / 8,
                         .codes = lines_of(codes_, scratch[0]),
                         .scales = lines_of(scales_, scratch[1])};
    if (zero_points_) dots.zero_points = lines_of(*zero_points_, scratch[2]);
    const MutableBlock sums = scratch[3].matrix(tile.extent, kBytes<float>);
    for (std::int64_t row = 0; row < tile.extent.rows; ++row) {
      dots.vector = rows + row * x_.extent().columns;
      dots.to = sums.row(row);
      simd::coded_dots(dots);
    }
    result_.store(frame, tile, sums);
  }

  CodeFormat format_;
  Formula x_;
  Formula codes_;
  Formula scales_;
  std::optional<Formula> zero_points_;
  Result result_;
};

}  // namespace

bool suits_coded_dots(Value node) {
  constexpr std::int64_t kFewRows = 32;
  if (!is_weight_only_matmul(node)) return false;
  const MatMul& op = *node.as<MatMul>();
  const CodeFormat format = op.b_format.value();
  return op.accumulator == DType::float32 &&
         format.block * format.bits % (8 * kCodeGroupBytes) == 0 &&
         node.input(0).dim(1).hint() > 0 && node.guards().less_equal(node.dim(0), kFewRows);
}

KernelPtr bind_quantized_matmul(const StepBinding& binding) {
  return std::make_unique<QuantizedMatMulKernel>(binding, ContractionOperands(binding.step));
}

}  // namespace roost::cpu
