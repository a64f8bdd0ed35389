#include "backends/cuda/codegen/wgmma.h"

namespace roost::cuda {

void write_wgmma(CudaWriter& writer, const WgmmaForm& form) {
  const int count = form.columns / 2;
  std::string registers;
  std::string sums;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
    sums += fmt::format("{}\"+f\"(sums[{}])", i == 0 ? "" : ", ", i);
  }
  const bool tf32 = form.dtype == DType::float32;
  const int x = count + 2;
  writer.line("INLINE void {}(float (&sums)[{}], {}, u64 y, bool accumulate) {{", form.name, count,
              form.from_registers ? "const u32 (&x)[4]" : "u64 x");
  writer.line(R"(  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; ")", count + 1);
  writer.line(
      R"(    "wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {{{3}}}, {4}, %{5}, p, 1, 1{6}; }}")",
      form.columns, tf32 ? 8 : 16, tf32 ? "tf32" : stored_type(form.dtype), registers,
      form.from_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", x, x + 1, x + 2, x + 3)
                          : fmt::format("%{}", x),
      count,
      tf32                  ? ""
      : form.from_registers ? (form.transposes ? ", 1" : ", 0")
                            : ", 0, 0");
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
