#include "onnx/ops/einsum.h"

#include <algorithm>
#include <map>

#include "onnx/ops/common.h"

namespace roost::onnx {
namespace {

// A letter for each axis. The axes of an ellipsis get the characters 1, 2, ..., counted from the
// last, so that ellipses of different lengths line up as in broadcasting.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";

struct Term {
  Value value;
  Labels labels;

  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }
  Dims sizes(const Labels& some) const {
    Dims dims;
    for (const char label : some) dims.push_back(value.dim(axis_of(label)));
    return dims;
  }
  Value ordered(const Labels& order) const {
    Axes axes;
    for (const char label : order) axes.push_back(axis_of(label));
    return permute(value, axes);
  }
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

Labels ellipsis_labels(std::int64_t count) {
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

Labels parse_labels(std::string text, std::int64_t ellipsis_rank) {
  const std::size_t at = text.find(kEllipsis);
  if (at != Labels::npos) text.erase(at, kEllipsis.size());
  if (!std::all_of(text.begin(), text.end(), is_letter)) fail("\"{}\" is not a term", text);
  return at == Labels::npos ? text : text.insert(at, ellipsis_labels(ellipsis_rank));
}

// A label that is repeated within a term reads a diagonal.
Term make_term(Value x, const std::string& text) {
  const Labels labels = parse_labels(text, x.rank() - std::ssize(text) + std::ssize(kEllipsis));
  if (std::ssize(labels) != x.rank()) fail("\"{}\" does not suit shape {}", text, shape_text(x));
  const Layout source = Layout::dense(x.shape());
  Layout layout;
  Labels unique;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::size_t first = unique.find(labels[axis]);
    if (first == Labels::npos) {
      unique += labels[axis];
      layout.shape.push_back(x.dim(axis));
      layout.strides.push_back(source.strides[axis]);
    } else if (x.guards().equal(layout.shape[first], x.dim(axis))) {
      layout.strides[first] = layout.strides[first] + source.strides[axis];
    } else {
      fail("\"{}\" takes a diagonal of {} that is not square", text, shape_text(x));
    }
  }
  return {view(x, std::move(layout)), unique};
}

Term sum_all_but(const Term& term, const Labels& kept) {
  Axes axes;
  for (const char label : without(term.labels, kept)) axes.push_back(term.axis_of(label));
  return {sum(term.value, axes), among(term.labels, kept)};
}

Term contract(Term a, Term b, const Labels& kept) {
  a = sum_all_but(a, kept + b.labels);
  b = sum_all_but(b, kept + a.labels);
  const Labels shared = among(a.labels, b.labels);
  const Labels batch = among(shared, kept);
  const Labels inner = without(shared, kept);
  const Labels rows = without(a.labels, shared);
  const Labels columns = without(b.labels, shared);
  const Dims inner_sizes = broadcast_shapes(a.value.guards(), a.sizes(inner), b.sizes(inner));
  const auto as_matrices = [&](const Term& term, const Labels& outer) {
    const Dims batch_sizes = term.sizes(batch);
    const Value full = broadcast_to(term.ordered(batch + outer + inner),
                                    joined(joined(batch_sizes, term.sizes(outer)), inner_sizes));
    return reshape(
        full, joined(batch_sizes, {element_count(term.sizes(outer)), element_count(inner_sizes)}));
  };
  const Value left = as_matrices(a, rows);
  const Value right = move_axis(as_matrices(b, columns), -1, -2);
  const Value result = inner.empty() ? left * right : matmul(left, right);
  return {reshape_axes(result, result.rank() - 2, result.rank(),
                       joined(a.sizes(rows), b.sizes(columns))),
          batch + rows + columns};
}

// With no arrow, the result has the ellipsis and then the letters that appear once, in order.
std::string implicit_output(const std::string& inputs) {
  std::map<char, int> counts;
  for (const char c : inputs) ++counts[c];
  std::string output(kEllipsis);
  for (const auto& [c, count] : counts) {
    if (is_letter(c) && count == 1) output += c;
  }
  return output;
}

}  // namespace

Value einsum(std::string_view equation, const Values& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string inputs = text.substr(0, arrow);
  if (std::count(inputs.begin(), inputs.end(), ',') + 1 != std::ssize(operands)) {
    fail("\"{}\" does not have {} operands", equation, operands.size());
  }
  std::vector<Term> terms;
  Labels all;
  std::size_t start = 0;
  for (const Value operand : operands) {
    const std::size_t end = inputs.find(',', start);
    terms.push_back(make_term(operand, inputs.substr(start, end - start)));
    all += without(terms.back().labels, all);
    start = end + 1;
  }
  const Labels output =
      parse_labels(arrow == Labels::npos ? implicit_output(inputs) : text.substr(arrow + 2),
                   std::ssize(all) - std::count_if(all.begin(), all.end(), is_letter));
  if (among(all, output).size() != output.size()) {
    fail("the output of \"{}\" repeats a letter, or has one that no operand has", equation);
  }
  Term result = terms.front();
  for (std::size_t next = 1; next < terms.size(); ++next) {
    Labels kept = output;
    for (std::size_t later = next + 1; later < terms.size(); ++later) kept += terms[later].labels;
    result = contract(result, terms[next], kept);
  }
  return sum_all_but(result, output).ordered(output);
}

}  // namespace roost::onnx
