#pragma once

#include <fmt/core.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/codegen/lanes.h"
#include "backends/gpu/kernel.h"
#include "backends/gpu/target.h"

namespace roost::gpu {

class KernelWriter;
class Platform;

/// What generating a kernel needs to know, apart from the step.
struct CodegenContext {
  const Platform& platform;
  const Target& target;
  const std::vector<Slot>& slots;
  /// The constants that some kernel reads as they are, so that packing would hold them twice.
  const std::vector<bool>& read_plain;
  std::shared_ptr<DecodeTable> table;
  /// Whether positions need 64 bits.
  bool wide_indices = false;
  /// Where a family may record that it assumed a bound; null if it may not.
  Guards* guards = nullptr;
  /// Whether compiling few kernels counts for more than the last few percent of their speed.
  bool shares_binaries = false;
  /// Whether the weights outgrow the cache, so that nothing stays there until the next run.
  bool exceeds_cache = false;
  /// Kernel::streamed of the next step that has any, if that is known.
  std::span<const StreamedWeight> upcoming;
  /// The step that always runs just before, if that is known.
  const Step* previous = nullptr;

  /// In the platform's language.
  std::unique_ptr<KernelWriter> writer() const;
};

/// How a kernel wants an expression.
struct ExpressionForm {
  std::string name;
  AxisGroups groups;
  /// The kernel only asks for positions of the last group that are multiples of this.
  int lanes = 1;
  /// Where store() writes, if the expression is a result.
  std::optional<Access> destination;
  /// The destination's own axes for each group, if they differ.
  AxisGroups destination_groups;
  /// Of what store() is given.
  std::optional<Extremes> extremes;
  /// 2 if each element takes a pair of the anchor's. The kernel's last index then counts those.
  int anchors_each = 1;
};

struct LaunchShape {
  Dim blocks;
  int threads = kUsualThreads;
  /// Resident on one core, which bounds the registers; 0 leaves that to the compiler.
  int blocks_per_core = 0;
  int cluster = 1;
  /// Beyond what its text declares.
  int shared_bytes = 0;
  bool persistent = false;
};

/// Collects the generated half of a kernel: the constants, sizes and expressions that a template
/// of the platform asks for. The template defines `run`. Positions have the type Index, or UIndex
/// without a sign. No text from a model ever reaches it.
class KernelWriter {
 public:
  explicit KernelWriter(const CodegenContext& context) : context_(context) {}
  virtual ~KernelWriter() = default;

  const CodegenContext& context() const { return context_; }

  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    body_ += fmt::format(text, std::forward<Args>(args)...) + "\n";
  }
  /// A template, without its extension.
  virtual void include(std::string_view name) = 0;

  /// Macros, so that the preprocessor can test them.
  template <class Text>
  void define(std::string_view name, const Text& value) {
    line("#define {} {}", name, value);
  }
  void flag(std::string_view name, bool value) { define(name, value ? 1 : 0); }
  void real(std::string_view name, double value, DType dtype = DType::float32) {
    define(name, literal(dtype, Scalar::of_real(value)));
  }

  /// CUDA's take the kernel's `Args a` before the parameters.
  virtual void function(std::string_view result, std::string_view name, std::string_view parameters,
                        std::string_view statements) = 0;
  /// These define a function of that name.
  void size(std::string_view name, const Dim& value) { define_size(name, text(value)); }
  /// Passed at launch even if known, so that one binary serves every batch size.
  void varying_size(std::string_view name, const Dim& value) { define_size(name, argument(value)); }
  virtual void pointer(std::string_view name, const Pointer& pointer, DType dtype) = 0;

  /// Defines Element, the type in memory, and Word, which holds its bits.
  virtual void element(DType dtype) = 0;
  /// Defines kRank and window_axis for a channels-last input.
  void window(const Window& window, const Layout& input);
  /// Defines the reduction of values of this dtype, which the template `reductions` describes.
  virtual void reduction(Reduction reduction, DType dtype) = 0;
  virtual void expression(const Expression& expression, const ExpressionForm& form) = 0;
  /// The step's result as `Result`, indexed (row, column) as its op is. One call takes `anchors`
  /// of the op's elements, or a whole pair if the step takes those.
  void result(const Step& step, int anchors);

  /// Source for a dim, as an Index.
  std::string text(const Dim& dim) { return "Index(" + wide_text(dim) + ")"; }
  /// The same, passed at launch even if known.
  virtual std::string argument(const Dim& dim) = 0;
  bool has_few_arguments() const { return kernel_.dims.size() < 32; }
  /// The same with all 64 bits, for a dim that is data and not a position.
  virtual std::string wide_text(const Dim& dim) = 0;
  /// Source for the offset of flat position `index` in a layout, less the layout's own offset.
  std::string walk(const Layout& layout, std::string_view index);
  /// Source for a number of this dtype's register type, exactly.
  virtual std::string literal(DType dtype, const Scalar& value) const = 0;

  /// `name` is what a profiler shows. This ends the writer's use.
  virtual Kernel finish(std::string name, std::string description, const LaunchShape& launch) = 0;

 protected:
  void define_size(std::string_view name, const std::string& value) {
    function("Index", name, "", "return " + value + ";");
  }

  const CodegenContext& context_;
  Kernel kernel_;
  std::string body_;
};

}  // namespace roost::gpu
