#pragma once

#include <string>
#include <string_view>

#include "backends/gpu/codegen/expression_code.h"
#include "tensor/index_in.h"

namespace roost::cuda {

// This back end is built on the shared layer, and uses its words as its own.
using namespace roost::gpu;

/// Writes CUDA C++ for the templates in kernels/. Every function takes the kernel's `Args a`.
class CudaWriter final : public KernelWriter {
 public:
  using KernelWriter::KernelWriter;

  void include(std::string_view name) override { line("#include \"{}.cuh\"", name); }
  void function(std::string_view result, std::string_view name, std::string_view parameters,
                std::string_view statements) override;
  void pointer(std::string_view name, const Pointer& pointer, DType dtype) override;
  void element(DType dtype) override;
  void reduction(Reduction reduction, DType dtype) override;
  /// kernels/expression.cuh has the struct that results.
  void expression(const Expression& expression, const ExpressionForm& form) override;
  std::string argument(const Dim& dim) override;
  std::string wide_text(const Dim& dim) override;
  std::string literal(DType dtype, const Scalar& value) const override;
  Kernel finish(std::string name, std::string description, const LaunchShape& launch) override;

  /// From now on constant sizes are arguments too, so that layers of any size share the binary.
  void pass_all_sizes() { passes_all_sizes_ = true; }
  /// C++ for a slot's address, typed.
  std::string address(const Pointer& pointer, DType dtype);
  int pointer_index(const Pointer& pointer) { return index_in(kernel_.pointers, pointer); }
  void add_map(TensorMapSpec map) { kernel_.maps.push_back(std::move(map)); }
  /// Includes kernels/workspace.cuh, for sums that each take so many bytes there.
  void workspace(std::int64_t bytes_each);
  /// Gives Args the `extremes` of kernels/extremes.cuh, for results that are stored in this dtype.
  void track(const Extremes& extremes, DType dtype);

 private:
  std::string from_table(const DecodeTable::Entry& entry);
  std::string prefetches();

  bool passes_all_sizes_ = false;
  /// Where the extremes go; empty if the kernel tracks none.
  std::string cells_;
  std::string_view tracked_type_;
};

/// The type in memory, and the one in registers.
std::string_view stored_type(DType dtype);
std::string_view register_type(DType dtype);

}  // namespace roost::cuda
