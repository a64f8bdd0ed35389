#include "backends/cuda/families/gemm.h"

#include <algorithm>
#include <map>

#include "backends/gpu/families/integer_gemm.h"
#include "graph/quantized/operands.h"

namespace roost::cuda {
namespace {

Variants variants(const Step& step, const CodegenContext& context) {
  constexpr int kMostOfAKind = 2;
  const auto gemm = std::make_shared<const Gemm>(step, context);
  GemmCandidates candidates;
  if (gemm->suits_tensor_cores) {
    add_wgmma_candidates(*gemm, candidates);
    if (candidates.empty() || (!gemm->is_mixed() && (!context.shares_binaries || gemm->codes)))
      add_mma_candidates(*gemm, candidates);
  } else {
    add_fma_candidates(*gemm, candidates);
  }
  std::ranges::stable_sort(candidates, {}, &GemmCandidate::cycles);
  Variants variants;
  std::map<int, int> taken;
  for (GemmCandidate& candidate : candidates) {
    if (++taken[candidate.kind] > kMostOfAKind) continue;
    variants.emplace_back([gemm, write = std::move(candidate.write)] { return write(*gemm); });
  }
  return variants;
}

bool has_byte_cores(Value node, const Target& target) {
  return multiplies_bytes(node) && target.uses_tensor_cores(node.input(0).dtype());
}

std::optional<Absorbs> match(Value node, const Target& target) {
  return has_byte_cores(node, target) ? Absorbs{.result = true} : match_gemm(node, target);
}

Value prepare(Value node, const Target& target) {
  if (has_byte_cores(node, target)) return as_byte_gemm(node, target, prepare_gemm).value_or(node);
  return prepare_gemm(with_wide_groups(node, target), target);
}

}  // namespace

const Family kGemm = {match, variants, prepare, nullptr, overlapped_wgmma};

bool has_constant_weights(const Step& step, const CodegenContext& context) {
  return std::all_of(step.inputs.begin() + 1, step.inputs.end(), [&](const Expression& input) {
    return context.slots[input.as_load()->slot].kind == Slot::Kind::constant;
  });
}

std::optional<WeightPacking> packing_for(const Access& right, int batch_rank,
                                         const CodegenContext& context) {
  const Slot& slot = context.slots[right.slot];
  const Layout& layout = right.layout;
  if (slot.kind != Slot::Kind::constant || !is_fixed(layout)) return std::nullopt;
  if (context.read_plain[right.slot] && layout.rank() == 2 &&
      has_aligned_lines(layout, slot.dtype)) {
    return std::nullopt;
  }
  const std::span<const Dim> shape = layout.shape;
  return WeightPacking{layout, element_count(shape.first(batch_rank)).hint(),
                       shape[batch_rank].hint(),
                       element_count(shape.subspan(batch_rank + 1)).hint()};
}

bool reads_fragments(const Step& step, const CodegenContext& context) {
  const BasicFactor<Expression> b = ContractionOperands(step).b;
  return b.format && b.format->bits == 4 && !b.format->codebook &&
         uses_mma(step.dtype, context.target) && has_constant_weights(step, context) &&
         !context.read_plain[b.values.as_load()->slot];
}

Gemm::Gemm(const Step& step, const CodegenContext& context)
    : GemmForm(step), step(step), context(context), element(step.inputs[0].dtype()) {
  if (const auto* conv = std::get_if<Conv>(&step.op)) filler = conv->filler;
  if (!context.target.uses_tensor_cores(element) || right.as_load() == nullptr ||
      depth.hint() == 0 || !has_aligned_left(element)) {
    return;
  }
  if (element == DType::float32 && !context.target.rounds_to_tf32) {
    // The error of a plain sum grows with its depth, and that of the pieces must stay near it.
    constexpr std::int64_t kShallow = 16;
    constexpr std::int64_t kDeep = 128;
    if (!codes && depth.is_constant() && depth.hint() < kShallow) return;
    emulation =
        depth.is_constant() && depth.hint() >= kDeep ? Emulation::tf32_bf16 : Emulation::three_tf32;
  }
  if (!codes) packing = packing_for(*right.as_load(), right_batch_rank, context);
  suits_tensor_cores =
      (packing || right_lines()) && has_aligned_lines(stored_right(), right.dtype());
  in_fragments = codes && suits_tensor_cores && reads_fragments(step, context);
}

Pointer Gemm::right_pointer() const { return {right.as_load()->slot, packing, in_fragments}; }

Layout Gemm::stored_right() const {
  if (packing) return Layout::dense({packing->batches, packing->padded_columns(), packing->depth});
  return right_lines().value();
}

bool Gemm::streams_right() const {
  const auto bytes = element_count(std::span(right.shape).subspan(right_batch_rank)).hint() *
                     static_cast<std::int64_t>(size_of(right.dtype()));
  return bytes > context.target.cache_bytes / 3;
}

double Gemm::result_bytes() const {
  std::size_t bytes = size_of(step.result.dtype());
  for (const Instruction& instruction : step.result.code) {
    const Dims& strides = instruction.access.layout.strides;
    if (instruction.opcode == Opcode::load &&
        std::count(strides.begin(), strides.end(), 0) + 1 < std::ssize(strides)) {
      bytes += size_of(instruction.dtype);
    }
  }
  return static_cast<double>(bytes) / (step.takes_pairs ? 2 : 1);
}

double Gemm::result_operations() const {
  // What follows from scalars in memory, as a dynamic scale does, is shared by many elements.
  enum class Spread : std::uint8_t { literal, scalar, each };
  std::vector<Spread> spreads;
  for (const Instruction& instruction : step.result.code) {
    const Dims& strides = instruction.access.layout.strides;
    const bool is_scalar = instruction.opcode == Opcode::load && strides == Dims(strides.size());
    const bool reads = instruction.opcode != Opcode::literal && instruction.opcode != Opcode::apply;
    Spread spread = is_scalar ? Spread::scalar : reads ? Spread::each : Spread::literal;
    for (const int operand : instruction.operands) spread = std::max(spread, spreads[operand]);
    spreads.push_back(spread);
  }
  return static_cast<double>(std::ssize(spreads) - std::ranges::count(spreads, Spread::scalar)) /
         (step.takes_pairs ? 2 : 1);
}

int Gemm::passes() const {
  return emulation == Emulation::none ? 1 : emulation == Emulation::tf32_bf16 ? 2 : 3;
}

int Gemm::step_pieces() const { return std::max(full_lanes(element) * codes.value().bits / 16, 1); }

int Gemm::step_scalings() const {
  return std::max(8 * full_lanes(element) / scale_run(codes.value()), step_pieces());
}

std::string Gemm::note() const {
  const std::string_view pieces = emulation == Emulation::none        ? ""
                                  : emulation == Emulation::tf32_bf16 ? " in tf32 + bf16"
                                                                      : " in 3 x tf32";
  return fmt::format("{}{}{}", code_note(),
                     is_float8(element)      ? " of float8"
                     : size_of(element) == 1 ? " of int8"
                                             : "",
                     pieces);
}

std::string Gemm::byte_types() const {
  if (size_of(element) != 1) return "";
  const auto name = [](DType dtype) { return dtype == DType::int8 ? "s8" : stored_type(dtype); };
  return fmt::format("{}.{}", name(element), name(right.dtype()));
}

// Weights are stored interleaved, in whole blocks of 32 lines.
void Gemm::write_right(CudaWriter& writer, bool interleaves) const {
  if (codes) return write_codes(writer, step, in_fragments);
  const Layout lines = stored_right();
  const int column_axis = lines.rank() - 2;
  writer.pointer("right", right_pointer(), right.dtype());
  const std::string start = writer.text(lines.offset);
  const std::string batch = writer.walk(lines.axes(0, column_axis), "batch");
  const std::string count = writer.text(lines.shape[column_axis]);
  writer.include("interleave");
  writer.line(
      "INLINE Index right_line(const Args& a, Index batch, Index n) {{\n"
      "  return {} + {} + lesser<Index>({}, {} - 1) * {};\n}}",
      start, batch, interleaves && !packing ? "n / 32 * 32 + interleaved_column(n % 32)" : "n",
      count, writer.text(lines.strides[column_axis]));
}

void Gemm::write(CudaWriter& writer, int run) const {
  writer.define("kEmulation", static_cast<int>(emulation));
  writer.flag("kHasCodes", codes.has_value());
  writer.flag("kMends", mends());
  writer.define("kDiagonalChannels", filler.channels);
  writer.define("kDiagonalFilters", filler.filters);
  writer.define("kLineUsed", filler.line);
  writer.define("kLastTapUsed", filler.used);
  writer.define("kLastTapPeriod", filler.period);
  if (size_of(element) == 1) writer.define("BYTE_TYPES", fmt::format("\"{}\"", byte_types()));
  if (is_float8(element)) writer.define("FLOAT8_RIGHT", stored_type(right.dtype()));
  writer.element(element);
  writer.line("using Sum = {};",
              register_type(suits_tensor_cores ? accumulator_for(step.dtype) : step.dtype));
  writer.define("kBandRows", streams_right() ? 2048 : 0);
  write_form(writer);
  writer.size("batches", batches);
  writer.pointer("left", {step.inputs[0].as_load()->slot}, element);
  writer.result(step, lanes_dividing(columns, run));
}

}  // namespace roost::cuda
