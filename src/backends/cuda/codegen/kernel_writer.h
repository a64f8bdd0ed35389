#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "backends/cuda/codegen/kernel.h"

namespace roost::cuda {

/// Consecutive axes that one flat index counts through.
struct AxisGroup {
  int begin = 0;
  int end = 0;
};
using AxisGroups = std::vector<AxisGroup>;

/// All axes but the last, and the last.
AxisGroups rows_and_columns(const Dims& shape);

struct LaunchShape {
  Dim blocks;
  int threads = 0;
  /// Resident on one multiprocessor, which bounds the registers; 0 leaves that to the compiler.
  int blocks_per_multiprocessor = 0;
  int cluster = 1;
  int shared_bytes = 0;
  bool persistent = false;
};

/// Collects the generated half of a kernel: the constants, sizes and expressions that a template
/// in kernels/ asks for. No text from a model ever reaches it.
class KernelWriter {
 public:
  explicit KernelWriter(const Context& context) : context_(context) {}

  const Context& context() const { return context_; }

  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    body_ += fmt::format(text, std::forward<Args>(args)...) + "\n";
  }
  void constant(std::string_view name, int value) { line("constexpr int {} = {};", name, value); }
  void flag(std::string_view name, bool value) { line("constexpr bool {} = {};", name, value); }
  /// Defines name(a).
  void size(std::string_view name, const Dim& value) { define_size(name, text(value)); }
  /// The same, but passed at launch even if known, so that one binary serves every batch size.
  void varying_size(std::string_view name, const Dim& value) { define_size(name, argument(value)); }
  /// Defines window_axis(a, i) for a channels-last input.
  void window(const Window& window, const Layout& input);
  void include(std::string_view header) { line("#include \"{}\"", header); }

  /// C++ for a dim, as an Index.
  std::string text(const Dim& dim) { return "Index(" + wide_text(dim) + ")"; }
  /// The same with all 64 bits, for a dim that is data and not a position.
  std::string wide_text(const Dim& dim);
  /// C++ for the offset of flat position `index` in a layout, less the layout's own offset.
  std::string walk(const Layout& layout, std::string_view index);
  /// C++ for a slot's address, typed.
  std::string address(const Pointer& pointer, DType dtype);
  std::string status_word();
  int pointer_index(const Pointer& pointer);
  void add_map(TensorMapSpec map) { kernel_.maps.push_back(std::move(map)); }

  /// `statements` are the body of the entry point, whose parameter is `a`.
  Kernel finish(std::string name, std::string description, const LaunchShape& launch,
                std::string_view statements) &&;

 private:
  std::string argument(const Dim& dim);
  std::string prefetches() const;
  void define_size(std::string_view name, std::string_view value);

  const Context& context_;
  Kernel kernel_;
  std::string body_;
};

/// The type in memory, and the one in registers.
std::string_view stored_type(DType dtype);
std::string_view register_type(DType dtype);
bool is_narrow_float(DType dtype);
/// C++ for a number of this dtype's register type, exactly.
std::string literal_text(DType dtype, const Scalar& value);

/// The largest power of two, up to `most`, that always divides `size`.
int lanes_dividing(const Dim& size, int most);
/// How many elements fill 16 bytes.
int full_lanes(DType dtype);

}  // namespace roost::cuda
