#include "backends/cpu/kernels/combiner.h"

#include <limits>

#include "backends/cpu/expression/functions.h"
#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/expression/strided_copy.h"
#include "backends/cpu/simd/elementwise.h"
#include "graph/reductions.h"
#include "tensor/scalar.h"

namespace roost::cpu {
namespace {

Scalar identity_of(Function function, DType dtype) {
  if (function == Function::add) return {};
  if (function == Function::mul) return Scalar::of_integer(1);
  const bool highest = function == Function::min;
  if (dtype == DType::boolean) return Scalar::of_integer(highest ? 1 : 0);
  if (is_float(dtype)) {
    return Scalar::of_real((highest ? 1 : -1) * std::numeric_limits<double>::infinity());
  }
  const bool is_signed = is_signed_integer(dtype);
  const auto top = static_cast<std::int64_t>(~std::uint64_t{0} >>
                                             (64 - 8 * size_of(dtype) + (is_signed ? 1 : 0)));
  if (highest) return Scalar::of_integer(top);
  return Scalar::of_integer(is_signed ? ~top : 0);
}

}  // namespace

Combiner::Combiner(Reduction reduction, DType dtype, Form form)
    : loop_(form == Form::stored ? simd::byte_max_loop(dtype)
                                 : function_loop(function_of(reduction), dtype)),
      element_bytes_(form == Form::stored ? 1 : lane_bytes(dtype)) {
  store_scalar(form == Form::stored ? dtype : lane_type(dtype),
               identity_of(function_of(reduction), dtype), identity_.data());
}

void Combiner::clear(MutableBlock to, Extent extent) const {
  copy_block({.data = identity_.data(), .uniform = true}, to, extent, element_bytes_);
}

}  // namespace roost::cpu
