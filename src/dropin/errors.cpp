#include "dropin/errors.h"

namespace roost::dropin {

ErrorCode code_of(std::string_view text) {
  if (text.starts_with("cannot load")) {
    if (text.find("not an ONNX model") != text.npos) return ErrorCode::invalid_protobuf;
    if (text.ends_with(" supplied")) return ErrorCode::fail;
    return text.ends_with("it is empty") ? ErrorCode::invalid_argument : ErrorCode::invalid_graph;
  }
  for (const char* start : {"input ", "missing input", "unknown input", "unknown output "}) {
    if (text.starts_with(start)) return ErrorCode::invalid_argument;
  }
  const bool is_bad_index = text.find("out of range", text.find("index ")) != text.npos;
  return is_bad_index ? ErrorCode::invalid_argument : ErrorCode::fail;
}

ErrorCode code_of(const Error& error) {
  const auto* coded = dynamic_cast<const CodedError*>(&error);
  return coded != nullptr ? coded->code() : code_of(std::string_view(error.what()));
}

}  // namespace roost::dropin
