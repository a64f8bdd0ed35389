#include "backends/cuda/codegen/wgmma.h"

namespace roost::cuda {

void write_wgmma(CudaWriter& writer, const WgmmaForm& form) {
  const int count = form.columns / 2;
  const bool is_exact = !is_float(form.dtype);
  std::string registers;
  std::string sums;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
    sums += fmt::format("{}\"+{}\"(sums[{}])", i == 0 ? "" : ", ", is_exact ? 'r' : 'f', i);
  }
  const std::string kind =
      !form.byte_types.empty() ? fmt::format("k32.{}32.{}", is_exact ? 's' : 'f', form.byte_types)
      : form.dtype == DType::float32 ? "k8.f32.tf32.tf32"
                                     : fmt::format("k16.f32.{0}.{0}", stored_type(form.dtype));
  // The signs of A and B, and which of those in shared memory are transposed.
  std::string options = is_exact ? "" : ", 1, 1";
  if (size_of(form.dtype) == 2) {
    options += fmt::format("{}, {:d}", form.from_registers ? "" : ", 0", form.transposes);
  }
  const int x = count + 2;
  writer.line("INLINE void {}({} (&sums)[{}], {}, u64 y, bool accumulate) {{", form.name,
              is_exact ? "i32" : "float", count,
              form.from_registers ? "const u32 (&x)[4]" : "u64 x");
  writer.line(R"(  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; ")", count + 1);
  writer.line(R"(    "wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, p{}; }}")",
              form.columns, kind, registers,
              form.from_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", x, x + 1, x + 2, x + 3)
                                  : fmt::format("%{}", x),
              count, options);
  writer.line(R"(    : {} : "l"(y), "r"(int(accumulate)), {});)", sums,
              form.from_registers ? R"("r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]))" : R"("l"(x))");
  writer.line("}}");
}

bool has_forward_strides(const Layout& layout) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const Dim& stride = layout.strides[axis];
    if (layout.shape[axis] != 1 && (stride == 0 || !stride.always_non_negative())) {
      // Products of window sizes are positive without that being provable.
      if (stride.is_constant() || stride.hint() <= 0) return false;
    }
  }
  return true;
}

}  // namespace roost::cuda
