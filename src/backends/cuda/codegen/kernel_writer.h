#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "backends/cuda/codegen/kernel.h"
#include "backends/gpu/source_writer.h"

namespace roost::cuda {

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
/// in kernels/ asks for.
class KernelWriter final : public SourceWriter {
 public:
  explicit KernelWriter(const Context& context) : context_(context) {}

  const Context& context() const { return context_; }

  void constant(std::string_view name, int value) { line("constexpr int {} = {};", name, value); }
  void flag(std::string_view name, bool value) { line("constexpr bool {} = {};", name, value); }
  /// Defines name(a).
  void size(std::string_view name, const Dim& value) { define_size(name, text(value)); }
  /// The same, but passed at launch even if known, so that one binary serves every batch size.
  void varying_size(std::string_view name, const Dim& value) { define_size(name, argument(value)); }
  /// Defines window_axis(a, i) for a channels-last input.
  void window(const Window& window, const Layout& input);

  std::string wide_text(const Dim& dim) override;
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
  std::string from_table(const DriftTable::Entry& entry);
  std::string prefetches() const;
  void define_size(std::string_view name, std::string_view value);

  const Context& context_;
  Kernel kernel_;
};

/// The type in memory, and the one in registers.
std::string_view stored_type(DType dtype);
std::string_view register_type(DType dtype);
/// C++ for a number of this dtype's register type, exactly.
std::string literal_text(DType dtype, const Scalar& value);

}  // namespace roost::cuda
