#pragma once

#include <optional>
#include <string>

#include "backends/gpu/expression_code.h"

namespace roost::gpu {

/// A Map step as a loop over vectors, with a tail of single elements if they do not fill it.
struct MapForm {
  explicit MapForm(const Step& step);

  ExpressionForm body() const;
  /// Nothing if the size is always a whole number of vectors.
  std::optional<ExpressionForm> tail() const;
  /// How many neighbouring vectors of a transposition's result are written together.
  int vectors_together() const;
  std::string description() const;

  Expression result;
  Dim size;
  Access destination;
  std::optional<Transposition> transposition;
  int lanes;
};

}  // namespace roost::gpu
