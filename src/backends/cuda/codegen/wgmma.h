// What the kernels that use wgmma and TMA share.
#pragma once

#include "backends/cuda/codegen/cuda_writer.h"

namespace roost::cuda {

struct WgmmaForm {
  std::string_view name;
  DType dtype = DType::float16;
  int columns = 0;
  /// A is four registers.
  bool from_registers = false;
  /// B has a line for each k, and not k along its lines.
  bool transposes = false;
  /// For bytes, the types of A and B, such as "u8.s8".
  std::string_view byte_types;
};

/// Defines name(sums, x, y, accumulate). The instruction names every register of the sums.
void write_wgmma(CudaWriter& writer, const WgmmaForm& form);

/// Whether TMA can follow the strides.
bool has_forward_strides(const Layout& layout);

}  // namespace roost::cuda
