#include "onnx/reader/side_files.h"

#include <protozero/exception.hpp>

#include "onnx/reader/parse.h"
#include "tensor/fail.h"

namespace roost::onnx {

void visit_external_files(const std::filesystem::path& model, Source::Visitor visit) {
  Source source = Source::of_model_file(model, {}, std::move(visit));
  parse_model(source);
}

NamedTensor read_tensor_file(const std::filesystem::path& path) {
  Source source = Source::of_whole_file(path);
  try {
    return read_tensor(source.model().data, source);
  } catch (const protozero::exception&) {
    fail("it is truncated, or not a TensorProto");
  }
}

}  // namespace roost::onnx
