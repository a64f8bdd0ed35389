// Writes ONNX models for tests. The field numbers are those of onnx.proto.
#pragma once

#include <protozero/pbf_writer.hpp>
#include <string>
#include <vector>

#include "roost/session.h"

namespace roost::test {

struct ModelNode {
  std::string op;
  std::vector<std::string> inputs;
  std::string output;
};

/// The inputs take float32 of any shape, and the last node gives the output.
inline Session session_of(const std::vector<std::string>& inputs,
                          const std::vector<ModelNode>& nodes, const SessionOptions& options) {
  using Writer = protozero::pbf_writer;
  std::string bytes;
  Writer model(bytes);
  Writer(model, 8).add_int64(2, 20);
  {
    Writer graph(model, 7);
    for (const ModelNode& each : nodes) {
      Writer node(graph, 1);
      for (const std::string& input : each.inputs) node.add_string(1, input);
      node.add_string(2, each.output);
      node.add_string(4, each.op);
    }
    for (const std::string& name : inputs) {
      Writer input(graph, 11);
      input.add_string(1, name);
      Writer declared(input, 2);
      Writer(declared, 1).add_int64(1, 1);
    }
    Writer(graph, 12).add_string(1, nodes.back().output);
  }
  return Session(std::as_bytes(std::span(bytes)), options);
}

}  // namespace roost::test
