// Ops that encode features and labels, where those are strings or maps.
#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>

#include "onnx/ops/ml/encoding.h"
#include "runtime/host_ops/host_ops.h"
#include "runtime/host_ops/strings.h"
#include "tensor/shape.h"

namespace roost::segments {
namespace {

constexpr std::int64_t kMostElements = std::int64_t{1} << 28;

/// Finds strings or numbers in a list. Of equal ones it finds the last.
class Index {
 public:
  explicit Index(Tensor list) : list_(std::move(list)) {
    std::int64_t position = 0;
    if (list_.dtype() == DType::string) {
      for (const std::string_view text : texts_of(list_)) texts_[text] = position++;
    } else {
      for (const std::int64_t key : onnx::lookup_keys(list_)) numbers_[key] = position++;
    }
  }

  const Tensor& list() const { return list_; }
  bool has_repeats() const { return std::ssize(texts_) + std::ssize(numbers_) < list_.size(); }

  /// The position of each element, or the size of the list.
  onnx::Ints find(const Tensor& x) const {
    if (x.dtype() != list_.dtype()) {
      fail("its keys are {}, but its input's are {}", name_of(list_.dtype()), name_of(x.dtype()));
    }
    return x.dtype() == DType::string ? find_in(texts_, texts_of(x))
                                      : find_in(numbers_, onnx::lookup_keys(x));
  }

 private:
  template <class Table, class Keys>
  onnx::Ints find_in(const Table& table, const Keys& keys) const {
    onnx::Ints positions;
    positions.reserve(keys.size());
    for (const auto& key : keys) {
      const auto found = table.find(key);
      positions.push_back(found == table.end() ? list_.size() : found->second);
    }
    return positions;
  }

  Tensor list_;
  std::unordered_map<std::string_view, std::int64_t> texts_;
  std::unordered_map<std::int64_t, std::int64_t> numbers_;
};

/// Over whichever of two attributes the node has.
const Index& index_of(const HostContext& op, std::string_view strings, std::string_view integers) {
  return op.prepared([&] {
    const bool has_strings = !op.list<std::string>(strings).empty();
    return Index(onnx::list_tensor(op, has_strings ? strings : integers,
                                   has_strings ? DType::string : DType::int64));
  });
}

Data encode(const HostContext& op) {
  const Tensor x = op.read(0);
  const auto& [index, values] = op.prepared([&] {
    const onnx::Encoding encoding = onnx::encoding_of(op, x.dtype());
    return std::pair(Index(encoding.keys), encoding.values);
  });
  return {{picked(values, index.find(x), x.shape())}};
}

Data one_hot(const HostContext& op) {
  const Index& index = index_of(op, "cats_strings", "cats_int64s");
  const Tensor x = op.read(0);
  const std::int64_t width = index.list().size();
  Shape shape = x.shape();
  shape.push_back(width);
  if (element_count(shape) > kMostElements) fail("a result of {} is too large", to_string(shape));
  const onnx::Ints positions = index.find(x);
  std::vector<float> hot(element_count(shape));
  for (std::size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] < width) {
      hot[i * width + positions[i]] = 1;
    } else if (!op.flag("zeros", true)) {
      fail("element {} of its input is none of its {} categories", i, width);
    }
  }
  return {{tensor(hot.data(), DType::float32, shape, host_device())}};
}

Data zip_map(const HostContext& op) {
  const Index& index = index_of(op, "classlabels_strings", "classlabels_int64s");
  if (index.has_repeats()) fail("it has a label twice");
  const Tensor x = op.tensor(0);
  const std::int64_t count = index.list().size();
  if (x.shape().empty() || x.shape().size() > 2 || x.shape().back() != count ||
      x.dtype() == DType::string) {
    fail("it takes rows of {} scores, not {} {}", count, name_of(x.dtype()), to_string(x.shape()));
  }
  return {{Maps{index.list(), x.shape().size() == 1 ? x.reshape({1, count}) : x}}};
}

Maps one_map(const HostContext& op) {
  const Datum datum = op.input(0);
  const auto* maps = std::get_if<Maps>(&datum.value);
  if (maps == nullptr || maps->values.shape().size() != 1) fail("its input must be a map");
  return {maps->keys.to(host_device()), maps->values.to(host_device())};
}

/// [1, width], with each value at its column, if that is in range, and `fill` elsewhere.
Tensor spread(const Tensor& values, const onnx::Ints& columns, std::int64_t width,
              std::string_view fill) {
  if (width > kMostElements) fail("a result of {} elements is too large", width);
  onnx::Ints positions(width, values.size());
  for (std::int64_t i = 0; i < values.size(); ++i) {
    if (columns[i] < width) positions[columns[i]] = i;
  }
  const Shape longer = {values.size() + 1};
  if (values.dtype() == DType::string) {
    std::vector<std::string_view> texts(texts_of(values).begin(), texts_of(values).end());
    texts.push_back(fill);
    return picked(tensor_of(texts, longer), positions, {1, width});
  }
  std::vector<std::byte> bytes(values.bytes().begin(), values.bytes().end());
  bytes.resize(byte_count(values.dtype(), longer));
  return picked(tensor(bytes.data(), values.dtype(), longer, host_device()), positions, {1, width});
}

Data vectorize_map(const HostContext& op) {
  const Index& index = index_of(op, "string_vocabulary", "int64_vocabulary");
  const Maps map = one_map(op);
  return {{spread(map.values, index.find(map.keys), index.list().size(), "")}};
}

Data cast_map(const HostContext& op) {
  const auto dtype = op.choice<DType>(
      "cast_to",
      {{"TO_FLOAT", DType::float32}, {"TO_INT64", DType::int64}, {"TO_STRING", DType::string}});
  const Maps map = one_map(op);
  const Tensor values = converted(map.values, onnx::element_type(dtype));
  const auto keys = map.keys.to_vector<std::int64_t>();
  if (op.choice<bool>("map_form", {{"DENSE", true}, {"SPARSE", false}})) {
    onnx::Ints order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](auto a, auto b) { return keys[a] < keys[b]; });
    return {{picked(values, order, {1, std::ssize(order)})}};
  }
  for (const std::int64_t key : keys) {
    if (key < 0) fail("a sparse map cannot have the key {}", key);
  }
  return {{spread(values, keys, op.has_attribute("max_map") ? op.count("max_map") : 1, "0")}};
}

// MurmurHash3_x86_32, with which scikit-learn hashes features.
std::uint32_t murmur_hash(std::string_view bytes, std::uint32_t hash) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(hash)) {
    std::uint32_t word = 0;
    const std::size_t taken = bytes.copy(reinterpret_cast<char*>(&word), sizeof(word), at);
    hash ^= std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U;
    if (taken == sizeof(word)) hash = std::rotl(hash, 13) * 5 + 0xE6546B64U;
  }
  hash ^= static_cast<std::uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16U) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13U) * 0xC2B2AE35U;
  return hash ^ hash >> 16U;
}

Data hash_elements(const HostContext& op) {
  const Tensor x = op.read(0);
  const auto seed = static_cast<std::uint32_t>(op.attribute("seed", 0));
  const auto* data = reinterpret_cast<const char*>(x.bytes().data());
  const std::size_t size = size_of(x.dtype());
  std::vector<std::uint32_t> hashes(x.size());
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    hashes[i] = murmur_hash(
        x.dtype() == DType::string ? texts_of(x)[i] : std::string_view(data + i * size, size),
        seed);
  }
  const DType dtype = op.flag("positive", true) ? DType::uint32 : DType::int32;
  return {{tensor(hashes.data(), dtype, x.shape(), host_device())}};
}

}  // namespace

std::vector<HostOp> host_encoder_ops() {
  return {
      {"CastMap", cast_map},    {"CategoryMapper", encode},     {"DictVectorizer", vectorize_map},
      {"LabelEncoder", encode}, {"MurmurHash3", hash_elements}, {"OneHotEncoder", one_hot},
      {"ZipMap", zip_map},
  };
}

}  // namespace roost::segments
