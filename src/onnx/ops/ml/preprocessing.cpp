// The ops that prepare features. Those that take or give strings or maps are the host's.
#include <bit>
#include <cmath>
#include <map>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/ml/encoding.h"
#include "onnx/ops/ml/scores.h"
#include "onnx/ops/ml/search.h"
#include "onnx/ops/ranges.h"

namespace roost::onnx {
namespace {

constexpr Gather kInRange{.checked = false};

Value as_rows(Value x) { return x.rank() < 2 ? reshape(x, {1, element_count(x.shape())}) : x; }

/// A list with one number, or one for each feature, in the dtype of `x`.
Value per_feature(const OpContext& op, std::string_view name, Value x) {
  const Value list = constant(op.graph(), list_tensor(op, name, x.dtype()));
  return cast(along_axis_of(list, -1, x), x.dtype());
}

Value array_feature_extractor(OpContext& op) {
  const Value indices = op.input(1);
  return take(as_rows(op.input(0)), -1, reshape(indices, {element_count(indices.shape())}),
              {.from_end = false});
}

Value binarizer(OpContext& op) {
  const Value x = op.input(0);
  return cast(less(op.attribute("threshold", 0.0F), widen(x)), x.dtype());
}

// Each input is cut or padded to its stated width.
Value feature_vectorizer(OpContext& op) {
  const std::span widths = op.list<std::int64_t>("inputdimensions");
  Values parts = op.inputs();
  if (widths.size() != parts.size()) {
    fail("inputdimensions has {} numbers for {} inputs", widths.size(), parts.size());
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Value rows = cast(as_rows(parts[i]), DType::float32);
    const Value flat = merge_axes(rows, 1, rows.rank());
    parts[i] = pad_axis(flat, 1, 0, Dim(widths[i]) - flat.dim(1));
  }
  return concat(std::move(parts), 1);
}

Value imputer(OpContext& op) {
  const Value x = op.input(0);
  if (!is_float(x.dtype())) {
    const Scalar replaced = Scalar::of_integer(op.attribute("replaced_value_int64", 0));
    return select(equal(x, scalar(op.graph(), x.dtype(), replaced)),
                  per_feature(op, "imputed_value_int64s", x), x);
  }
  const float replaced = op.attribute("replaced_value_float", 0.0F);
  return select(std::isnan(replaced) ? is_nan(x) : equal(x, replaced),
                per_feature(op, "imputed_value_floats", x), x);
}

// A binary search, one gather for each halving.
Value label_encoder(OpContext& op) {
  Graph& graph = op.graph();
  const Value x = op.input(0);
  const Encoding encoding = encoding_of(op, x.dtype());
  std::map<std::int64_t, std::int64_t> sorted;
  std::int64_t count = 0;
  for (const std::int64_t key : lookup_keys(encoding.keys)) sorted[key] = count++;
  const Value values = constant(graph, encoding.values);
  const Value fallback = pick(values, 0, count);
  if (count == 0) return broadcast_to(fallback, x.shape());

  Ints keys;
  Ints positions;
  for (const auto& [key, position] : sorted) {
    keys.push_back(key);
    positions.push_back(position);
  }
  const Value wanted =
      is_float(x.dtype())
          ? select(is_nan(x), scalar(graph, DType::int64, Scalar::of_integer(kKeyOfNan)),
                   cast(ordered_keys(widened(x)), DType::int64))
          : cast(x, DType::int64);
  const Value table = constant_list(graph, keys);
  // Gathers clamp, so the last key repeats up to a power of two.
  Value at = filled(graph, x.shape(), DType::int32, 0);
  for (std::size_t step = std::bit_floor(keys.size() - 1); step > 0; step /= 2) {
    const Value further = at + static_cast<double>(step);
    at = select(less_equal(take(table, 0, further, kInRange), wanted), further, at);
  }
  return select(equal(take(table, 0, at, kInRange), wanted),
                take(take(values, 0, constant_list(graph, positions), kInRange), 0, at, kInRange),
                fallback);
}

Value normalizer(OpContext& op) {
  enum class Measure : std::uint8_t { max, l1, l2 };
  const auto measure =
      op.choice<Measure>("norm", {{"MAX", Measure::max}, {"L1", Measure::l1}, {"L2", Measure::l2}});
  const Value x = feature_rows(op, DType::float32);
  Value size = reduce(x, Reduction::max, {1}, true);
  if (measure == Measure::l1) size = sum(abs(x), {1}, true);
  if (measure == Measure::l2) size = sqrt(sum(x * x, {1}, true));
  return reshape(select(equal(size, 0), x, x / size), op.input(0).shape());
}

Value one_hot_encoder(OpContext& op) {
  const Value categories = constant_list(op.graph(), op.attribute<Ints>("cats_int64s"));
  const Value hot = equal(unsqueeze(cast(op.input(0), DType::int64), -1), categories);
  if (op.flag("zeros", true)) return cast(hot, DType::float32);
  // An unknown category becomes an index out of range.
  const Value position = select(reduce(hot, Reduction::max, {-1}, true),
                                reduce(cast(hot, DType::int32), Reduction::argmax, {-1}, true), -1);
  return cast(
      equal(checked_below(position, categories.dim(0)), iota(op.graph(), categories.dim(0))),
      DType::float32);
}

bool has_string_categories(const NodeView& node) { return node.has_attribute("cats_strings"); }

Value scaler(OpContext& op) {
  Value x = widened(op.input(0));
  if (op.has_attribute("offset")) x = x - per_feature(op, "offset", x);
  if (op.has_attribute("scale")) x = x * per_feature(op, "scale", x);
  return cast(x, DType::float32);
}

}  // namespace

OpFamily ml_preprocessing_ops() {
  constexpr std::string_view kOnHost = "On the host.";
  constexpr std::string_view kStrings = "On the host if it has strings.";
  return {"Features and labels",
          {
              {"ArrayFeatureExtractor", 1, array_feature_extractor},
              {"Binarizer", 1, binarizer},
              {"CastMap", 1, nullptr, kOnHost},
              {"CategoryMapper", 1, nullptr, kOnHost},
              {"DictVectorizer", 1, nullptr, kOnHost},
              {"FeatureVectorizer", 1, feature_vectorizer},
              {"Imputer", 1, imputer},
              {.name = "LabelEncoder",
               .lower = label_encoder,
               .note = kStrings,
               .needs_host = encodes_strings},
              {"Normalizer", 1, normalizer},
              {.name = "OneHotEncoder",
               .lower = one_hot_encoder,
               .note = kStrings,
               .needs_host = has_string_categories},
              {"Scaler", 1, scaler},
              {"ZipMap", 1, nullptr, "The scores stay on the device until they are read."},
          },
          kMlDomain};
}

}  // namespace roost::onnx
