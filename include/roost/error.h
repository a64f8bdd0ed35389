#pragma once

#include <stdexcept>

namespace roost {

/// The base of every error that Roost raises. The object that raised it stays usable.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A cache has no entry under that key.
class KeyError : public Error {
 public:
  using Error::Error;
};

}  // namespace roost
