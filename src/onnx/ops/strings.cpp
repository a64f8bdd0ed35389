// No device computes on strings, so these have no lowering. The runtime has them.
#include "onnx/ops/families.h"

namespace roost::onnx {

OpFamily string_ops() {
  return {"Text, on the host",
          {
              {"RegexFullMatch", 20, nullptr},
              {"StringConcat", 20, nullptr},
              {"StringNormalizer", 10, nullptr, "The case rules are the same for every locale."},
              {"StringSplit", 20, nullptr},
              {"TfIdfVectorizer", 9, nullptr, "Integer tokens are brought to the host too."},
          }};
}

}  // namespace roost::onnx
