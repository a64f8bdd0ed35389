#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

#include "capi/value.h"
#include "onnx/reader/supplies.h"

namespace roost::capi {

/// The weights that session options name. Their memory is read when a session is created.
class Initializers {
 public:
  void add_shared(std::string_view name, const Value& value);
  void add_external(const char* const* names, const Value* const* values, std::size_t count);
  void add_files(const char* const* names, char* const* contents, const std::size_t* lengths,
                 std::size_t count);

  onnx::Supplies supplies() const;

 private:
  std::map<std::string, Value> shared_;
  std::map<std::string, Value> external_;
  std::map<std::string, std::string_view> files_;
};

}  // namespace roost::capi
