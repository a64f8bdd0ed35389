// Support vector machines, as libsvm lays them out.
#include <bit>
#include <numeric>

#include "onnx/ops/common.h"
#include "onnx/ops/matrices.h"
#include "onnx/ops/ml/models.h"
#include "onnx/ops/ml/scores.h"

namespace roost::onnx {
namespace {

constexpr Gather kInRange{.checked = false};

Value floats_of(const OpContext& op, std::string_view name, std::int64_t count) {
  const std::span list = op.list<float>(name);
  if (std::ssize(list) < count) {
    fail("attribute \"{}\" has {} numbers, but needs {}", name, list.size(), count);
  }
  return constant_list(op.graph(), list.first(count));
}

/// [rows, vectors]
Value kernel_values(const OpContext& op, std::int64_t count) {
  enum class Kernel : std::uint8_t { linear, polynomial, radial, sigmoid };
  const auto kernel = op.choice<Kernel>("kernel_type", {{"LINEAR", Kernel::linear},
                                                        {"POLY", Kernel::polynomial},
                                                        {"RBF", Kernel::radial},
                                                        {"SIGMOID", Kernel::sigmoid}});
  const Value x = feature_rows(op, DType::float32);
  const std::span vectors = op.list<float>("support_vectors");
  const Value products = project(x, vectors, count);
  if (kernel == Kernel::linear) return products;

  const std::span parameters = op.list<float>("kernel_params");
  if (parameters.size() != 3) fail("kernel_params must be gamma, coef0 and degree");
  const double gamma = parameters[0];
  if (kernel == Kernel::radial) {
    const Value points = reshape(constant_list(op.graph(), vectors), {count, x.dim(1)});
    return exp(squared_distances(x, points) * -gamma);
  }
  const Value shifted = products * gamma + parameters[1];
  return kernel == Kernel::sigmoid ? tanh(shifted) : pow(shifted, parameters[2]);
}

/// One machine decides between each two classes, in the order (0, 1), (0, 2), ... (1, 2), ...
class Pairs {
 public:
  Pairs(Graph& graph, std::int64_t classes) : graph_(graph), classes_(classes) {}

  std::int64_t count() const { return classes_ * (classes_ - 1) / 2; }

  /// From [rows, classes, classes - 1], each class's share in its machines, to [rows, pairs].
  Value add_shares(Value shares) const {
    Ints firsts;
    Ints seconds;
    for (std::int64_t i = 0; i < classes_; ++i) {
      for (std::int64_t j = i + 1; j < classes_; ++j) {
        firsts.push_back(i * (classes_ - 1) + j - 1);
        seconds.push_back(j * (classes_ - 1) + i);
      }
    }
    const Value flat = merge_axes(shares, 1, 3);
    return take(flat, 1, constant_list(graph_, firsts), kInRange) +
           take(flat, 1, constant_list(graph_, seconds), kInRange);
  }

  /// From the chance [rows, pairs] that the first class wins, to the chance [rows, classes,
  /// classes] that each beats each other one, with zeros on the diagonal.
  Value wins(Value first_wins) const {
    const Value i = coordinate(graph_, {classes_, classes_}, 0);
    const Value j = coordinate(graph_, {classes_, classes_}, 1);
    const Value low = minimum(i, j);
    const Value pair = low * (dim_like(i, classes_ * 2 - 3) - low) / 2 + maximum(i, j) - 1;
    const Value chance = take(first_wins, 1, pair, kInRange);
    return select(equal(i, j), 0, select(less(i, j), chance, 1 - chance));
  }

 private:
  Graph& graph_;
  std::int64_t classes_;
};

/// [rows, pairs], positive where the first class wins.
Value decisions(const OpContext& op, const Pairs& pairs, std::int64_t classes) {
  const std::span counts = op.list<std::int64_t>("vectors_per_class");
  if (std::ssize(counts) != classes) {
    fail("vectors_per_class has {} numbers, but there are {} classes", counts.size(), classes);
  }
  for (const std::int64_t count : counts) {
    if (count < 0 || count > std::ssize(op.list<float>("coefficients"))) {
      fail("a class cannot have {} vectors", count);
    }
  }
  const std::int64_t vectors = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
  const Value kernels = kernel_values(op, vectors);
  const Value coefficients = move_axis(
      reshape(floats_of(op, "coefficients", (classes - 1) * vectors), {classes - 1, vectors}), 0,
      1);
  const Value offsets = floats_of(op, "rho", pairs.count());
  if (classes == 2) return matmul(kernels, coefficients) + offsets;
  Values shares;
  std::int64_t first = 0;
  for (const std::int64_t count : counts) {
    shares.push_back(matmul(slice(kernels, 1, first, count), slice(coefficients, 0, first, count)));
    first += count;
  }
  return pairs.add_shares(stack(std::move(shares), 1)) + offsets;
}

// The second method of Wu, Lin and Weng (2004): coordinate descent on p'Qp, where p sums to 1.
// libsvm stops early, with errors of about 1e-3, and users expect its numbers. So a row stands
// still from the sweep at which libsvm would have stopped.
Value couple(Value wins, std::int64_t classes) {
  // What libsvm takes, on random chances for up to 30 classes, and one more.
  const int sweeps = std::bit_width(static_cast<std::uint64_t>(classes)) + 3;
  Graph& graph = wins.graph();
  unrolled_count(graph.guards(), classes * sweeps);
  const Value losses = move_axis(wins, 1, 2);
  const Value diagonal = sum(losses * losses, {2});
  const Value place = iota(graph, classes, DType::int32);
  const Value q = select(equal(unsqueeze(place, 1), place), unsqueeze(diagonal, 2), -losses * wins);
  Value p = filled(graph, diagonal.shape(), DType::float32, 1 / static_cast<double>(classes));
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    Value qp = sum(q * unsqueeze(p, 1), {2});
    Value pqp = sum(p * qp, {1}, true);
    const Value is_done = less(reduce(abs(qp - pqp), Reduction::max, {1}, true),
                               0.005 / static_cast<double>(classes));
    for (int i = 0; i < classes; ++i) {
      const Value own_q = slice(diagonal, 1, i, 1);
      const Value own_qp = slice(qp, 1, i, 1);
      const Value step = select(is_done, 0, (pqp - own_qp) / own_q);
      const Value total = step + 1;
      p = (p + select(equal(place, i), step, 0)) / total;
      pqp = (pqp + step * (step * own_q + own_qp * 2)) / (total * total);
      qp = (qp + step * pick(q, 1, i)) / total;
    }
  }
  return p;
}

/// With no support vectors, the coefficients are those of a linear model.
Value primal_scores(const OpContext& op, std::int64_t outputs) {
  return project(feature_rows(op, DType::float32), op.list<float>("coefficients"), outputs) +
         floats_of(op, "rho", 1);
}

}  // namespace

Values svm_classifier(OpContext& op) {
  const std::int64_t classes = class_count(op);
  const Transform transform = transform_of(op);
  if (op.list<float>("support_vectors").empty()) {
    const Value scores = primal_scores(op, classes);
    return {labels_at(op, reduce(scores, Reduction::argmax, {1})), transformed(scores, transform)};
  }
  if (classes < 2) fail("it needs at least 2 classes");
  const Pairs pairs(op.graph(), unrolled_count(op.guards(), classes));
  const Value margins = decisions(op, pairs, classes);
  const Value votes = sum(pairs.wins(cast(less(0, margins), DType::float32)), {2});
  const Value labels = labels_at(op, reduce(votes, Reduction::argmax, {1}));
  if (op.list<float>("prob_a").empty()) {
    const Score kind = transform == Transform::none ? Score::margin : Score::probability;
    return {labels,
            classes == 2 ? both_scores(margins, kind, transform) : transformed(margins, transform)};
  }
  const Value logits =
      margins * floats_of(op, "prob_a", pairs.count()) + floats_of(op, "prob_b", pairs.count());
  const Value chances = clamp(sigmoid(-logits), 1e-7, 1 - 1e-7);
  return {labels, transformed(couple(pairs.wins(chances), classes), transform)};
}

Value svm_regressor(OpContext& op) {
  const std::int64_t vectors = op.attribute("n_supports", 0);
  const Value y = vectors <= 0 ? primal_scores(op, 1)
                               : matmul(kernel_values(op, vectors),
                                        unsqueeze(floats_of(op, "coefficients", vectors), 1)) +
                                     floats_of(op, "rho", 1);
  if (op.attribute("one_class", 0) != 0) return select(less(0, y), scalar_like(y, 1), -1);
  return transformed(y, transform_of(op));
}

}  // namespace roost::onnx
