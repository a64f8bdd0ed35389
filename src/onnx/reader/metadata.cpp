// The field numbers are those of onnx.proto.
#include "onnx/reader/metadata.h"

#include "onnx/reader/fields.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

void read_graph(std::string_view message, Metadata& metadata) {
  for (Fields field(message); field.next();) {
    if (field.number() == 2) metadata.graph_name = field.text();
    if (field.number() == 10) metadata.graph_description = field.text();
  }
}

void read_property(std::string_view message, Metadata& metadata) {
  auto [key, value] = read_entry(message);
  metadata.properties[key] = std::move(value);
}

}  // namespace

Metadata parse_metadata(std::string_view model) {
  Metadata metadata;
  try {
    for (Fields field(model); field.next();) {
      switch (field.number()) {
        case 2: metadata.producer_name = field.text(); break;
        case 4: metadata.domain = field.text(); break;
        case 5: metadata.version = field.integer(); break;
        case 6: metadata.description = field.text(); break;
        case 7: read_graph(field.bytes(), metadata); break;
        case 14: read_property(field.bytes(), metadata); break;
        default: break;
      }
    }
  } catch (const protozero::exception&) {
    fail("the model's metadata is corrupt");
  }
  return metadata;
}

}  // namespace roost::onnx
