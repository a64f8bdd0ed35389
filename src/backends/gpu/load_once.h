#pragma once

#include <variant>

#include "roost/error.h"

namespace roost::gpu {

/// What the first call of `load` gave, which is never destroyed. An Error is kept too and raised
/// again, because each `auto` asks anew.
template <auto load>
const auto& load_once() {
  using Outcome = std::variant<decltype(load()), Error>;
  static const Outcome* const outcome = [] {
    try {
      return new Outcome(load());
    } catch (const Error& error) {
      return new Outcome(error);
    }
  }();
  if (const Error* error = std::get_if<Error>(outcome)) throw Error(*error);
  return std::get<0>(*outcome);
}

}  // namespace roost::gpu
