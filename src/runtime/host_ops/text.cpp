// Ops that take a row of words.
#include <algorithm>
#include <locale>
#include <map>
#include <set>
#include <utility>

#include "roost/cancel.h"
#include "runtime/host_ops/host_ops.h"
#include "runtime/host_ops/utf8.h"
#include "tensor/device_state.h"
#include "tensor/scalar.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost::segments {
namespace {

enum class Case : std::uint8_t { unchanged, lower, upper };

const std::ctype<wchar_t>& unicode_rules() try {
  static const auto& unicode = *new std::locale("C.UTF-8");
  return std::use_facet<std::ctype<wchar_t>>(unicode);
} catch (const std::runtime_error&) {
  fail("changing case needs the locale C.UTF-8, which this system lacks");
}

std::string in_case(const std::string& word, Case wanted) {
  if (wanted == Case::unchanged) return word;
  const std::ctype<wchar_t>& rules = unicode_rules();
  std::u32string letters = decode_utf8(word);
  for (char32_t& letter : letters) {
    const auto wide = static_cast<wchar_t>(letter);
    letter =
        static_cast<char32_t>(wanted == Case::lower ? rules.tolower(wide) : rules.toupper(wide));
  }
  return encode_utf8(letters);
}

Data normalize(const HostContext& op) {
  const Tensor x = op.tensor(0);
  Shape shape = x.shape();
  if (shape.empty() || shape.size() > 2 || (shape.size() == 2 && shape[0] != 1)) {
    fail("it takes one row of words, not shape {}", to_string(shape));
  }
  const Case wanted =
      op.choice<Case>("case_change_action",
                      {{"NONE", Case::unchanged}, {"LOWER", Case::lower}, {"UPPER", Case::upper}});
  const Case compared = op.flag("is_case_sensitive") ? Case::unchanged : Case::lower;
  std::set<std::string> stops;
  if (op.has_attribute("stopwords")) {
    for (const std::string& word : op.attribute<onnx::Names>("stopwords")) {
      stops.insert(in_case(word, compared));
    }
  }
  onnx::Names kept;
  for (const std::string& word : x.strings()) {
    if (!stops.contains(in_case(word, compared))) kept.push_back(in_case(word, wanted));
  }
  if (kept.empty()) kept.emplace_back();
  shape.back() = std::ssize(kept);
  return {{string_tensor(std::move(kept), shape)}};
}

// Integer tokens are compared by their text, which for all of them at once would be too large.
std::string token_at(DType dtype, const std::byte* tokens, std::int64_t position) {
  const std::byte* token = tokens + position * size_of(dtype);
  if (dtype == DType::string) return std::string(*reinterpret_cast<const std::string_view*>(token));
  return std::to_string(load_scalar(dtype, token).integer);
}

// The column of each n-gram of the pool.
std::map<onnx::Names, std::int64_t> read_pool(const HostContext& op, const onnx::Ints& columns) {
  onnx::Names pool =
      op.has_attribute("pool_strings") ? op.attribute<onnx::Names>("pool_strings") : onnx::Names();
  for (const std::int64_t token : op.attribute("pool_int64s", onnx::Ints())) {
    pool.push_back(std::to_string(token));
  }
  onnx::Ints starts = op.attribute<onnx::Ints>("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (starts.front() < 0 || !std::is_sorted(starts.begin(), starts.end())) {
    fail("ngram_counts must be rising positions in the pool");
  }
  std::map<onnx::Names, std::int64_t> grams;
  auto column = columns.begin();
  for (std::int64_t length = 1; length < std::ssize(starts); ++length) {
    for (std::int64_t at = starts[length - 1]; at + length <= starts[length]; at += length) {
      if (column == columns.end()) fail("the pool has more n-grams than ngram_indexes");
      grams.emplace(onnx::Names(pool.begin() + at, pool.begin() + at + length), *column++);
    }
  }
  return grams;
}

class GramCounter {
 public:
  GramCounter(const HostContext& op, const onnx::Ints& columns, const Tensor& x)
      : pool_(op.prepared([&] { return read_pool(op, columns); })),
        dtype_(x.dtype()),
        tokens_(x.bytes().data()),
        length_(x.shape().back()),
        shortest_(op.count("min_gram_length")),
        // The pool has none longer.
        longest_(std::min(op.count("max_gram_length"),
                          std::ssize(op.attribute<onnx::Ints>("ngram_counts")))),
        most_skipped_(std::min(op.attribute<std::int64_t>("max_skip_count"), length_)) {}

  void count(std::int64_t row, std::span<float> counts) {
    for (std::int64_t step = 1; step <= most_skipped_ + 1; ++step) {
      for (std::int64_t start = 0; start < length_; ++start) {
        onnx::Names gram;
        heed_cancel();
        for (std::int64_t at = start; at < length_ && std::ssize(gram) < longest_; at += step) {
          gram.push_back(token_at(dtype_, tokens_, row * length_ + at));
          // A single token is the same whatever the step, and counts once.
          if (std::ssize(gram) < shortest_ || (gram.size() == 1 && step > 1)) continue;
          if (const auto found = pool_.find(gram); found != pool_.end()) ++counts[found->second];
        }
      }
    }
  }

 private:
  // With many skips the work grows with the square of a row's length.
  void heed_cancel() {
    constexpr std::int64_t kStartsBetweenChecks = 1 << 14;
    if (++starts_ % kStartsBetweenChecks == 0) CancelScope::check();
  }

  const std::map<onnx::Names, std::int64_t>& pool_;
  DType dtype_;
  const std::byte* tokens_;
  std::int64_t length_;
  std::int64_t shortest_;
  std::int64_t longest_;
  std::int64_t most_skipped_;
  std::int64_t starts_ = 0;
};

Data vectorize(const HostContext& op) {
  enum class Mode : std::uint8_t { count, weight, both };
  const Mode mode =
      op.choice<Mode>("mode", {{"TF", Mode::count}, {"IDF", Mode::weight}, {"TFIDF", Mode::both}});
  const Tensor x = op.read(0);
  Shape shape = x.shape();
  if (shape.empty() || shape.size() > 2) fail("it takes 1 or 2 axes, not {}", to_string(shape));
  const onnx::Ints& columns = op.attribute<onnx::Ints>("ngram_indexes");
  const std::int64_t rows = shape.size() == 2 ? shape[0] : 1;
  constexpr std::int64_t kMostCounts = 1 << 28;
  const std::int64_t most_columns = kMostCounts / std::max<std::int64_t>(rows, 1);
  std::int64_t width = 0;
  for (const std::int64_t column : columns) {
    if (column < 0 || column >= most_columns) fail("ngram_indexes cannot hold {}", column);
    width = std::max(width, column + 1);
  }
  std::vector<float> weights;
  if (mode != Mode::count && op.has_attribute("weights")) {
    weights = op.attribute<std::vector<float>>("weights");
    if (weights.size() != columns.size()) fail("weights and ngram_indexes differ in length");
  }

  if (x.dtype() != DType::string && !is_integer(x.dtype())) {
    fail("tokens cannot be {}", name_of(x.dtype()));
  }
  GramCounter counter(op, columns, x);
  shape.back() = width;
  DeviceState& host = host_device().state();
  const BufferPtr buffer = host.allocate(byte_count(DType::float32, shape), host.queue());
  for (std::int64_t row = 0; row < rows && width > 0; ++row) {
    const std::span counts(reinterpret_cast<float*>(buffer->data()) + row * width, width);
    std::fill(counts.begin(), counts.end(), 0);
    counter.count(row, counts);
    for (std::size_t i = 0; i < counts.size(); ++i) {
      if (mode == Mode::weight) counts[i] = std::min(counts[i], 1.0F);
      if (i < weights.size()) counts[i] *= weights[i];
    }
  }
  return {{dense_tensor(buffer, DType::float32, shape)}};
}

}  // namespace

std::vector<HostOp> host_text_ops() {
  return {{"StringNormalizer", normalize}, {"TfIdfVectorizer", vectorize}};
}

}  // namespace roost::segments
