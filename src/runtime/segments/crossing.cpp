#include "runtime/segments/crossing.h"

#include <cmath>

#include "graph/build.h"
#include "onnx/limits.h"
#include "tensor/tensor_state.h"

namespace roost::segments {
namespace {

// Beyond this, a number is a model's way to write "to the end", and products of it overflow.
constexpr std::int64_t kLargestSymbol = std::int64_t{1} << 30;

// A tensor that has this shape and no memory.
Tensor stand_in(const Shape& shape) {
  static constexpr std::uint8_t kZero = 0;
  return strided_view(host_view(&kZero, DType::uint8, {}, nullptr), shape, Shape(shape.size()), 0);
}

std::optional<Shape> whole_numbers(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const bool is_real = dtype == DType::float32 || dtype == DType::float64;
  if (tensor.size() > onnx::kMaxRank || !(is_real || is_integer(dtype))) return std::nullopt;
  const std::byte* data = tensor.bytes().data();
  Shape numbers;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const Scalar element = load_scalar(dtype, data + i * size_of(dtype));
    const bool is_whole = element.real == static_cast<double>(element.integer) &&
                          std::signbit(element.real) == (element.integer < 0) &&
                          std::abs(element.real) <= kLargestSymbol;
    if (is_real && !is_whole) return std::nullopt;
    numbers.push_back(element.integer);
  }
  return numbers;
}

}  // namespace

Entry enter(const Datum& datum) {
  const Tensor* tensor = datum.tensor();
  if (tensor == nullptr) return {{datum.present() ? Form::Kind::sequence : Form::Kind::absent}};
  const Form form{datum.fed ? Form::Kind::parameter : Form::Kind::data,
                  datum.type != nullptr && datum.type->widened ? datum.type : nullptr,
                  datum.dynamic & ((std::uint64_t{1} << std::min(tensor->shape().size(),
                                                                 std::size_t{onnx::kMaxRank})) -
                                   1)};
  if (tensor->dtype() != DType::string) return {form, *tensor};
  return {{Form::Kind::strings, nullptr, form.dynamic}, stand_in(tensor->shape())};
}

Entry enter_deciding(const Datum& datum) {
  Entry entry = enter(datum);
  const Tensor& tensor = std::get<Tensor>(datum.value);
  const std::optional<Shape> numbers = whole_numbers(tensor);
  if (!numbers) {
    entry.form.kind = Form::Kind::parameter;
    return entry;
  }
  Form form{Form::Kind::sizes, entry.form.widened, 0, tensor.dtype(), tensor.shape()};
  Shape sizes = {0};
  for (const std::int64_t number : *numbers) {
    const bool is_symbol = number != 0 && -kLargestSymbol <= number && number <= kLargestSymbol;
    if (is_symbol) sizes.push_back(std::abs(number));
    form.factors.push_back(is_symbol ? number / sizes.back() : number);
  }
  return {std::move(form), stand_in(sizes)};
}

bool is_fed(const Form& form) {
  return form.kind != Form::Kind::absent && form.kind != Form::Kind::sequence;
}

ProgramInput port_of(const Form& form, const std::string& name) {
  if (form.kind == Form::Kind::sizes) return {name + " (its elements, as sizes)", {false}};
  ProgramInput port{form.kind == Form::Kind::strings ? name + " (its shape)" : name};
  for (int axis = 0; axis < onnx::kMaxRank; ++axis) {
    port.dynamic.push_back((form.dynamic >> axis & 1U) != 0);
  }
  return port;
}

onnx::Item item_of(const Form& form, std::optional<Value> input) {
  onnx::Item item;
  item.tensor = input;
  item.type = form.widened;
  item.on_host = form.kind == Form::Kind::sequence || form.kind == Form::Kind::strings;
  if (input && form.kind == Form::Kind::sizes) {
    Dims elements;
    int axis = 0;
    for (const std::int64_t factor : form.factors) {
      elements.push_back(factor == 1 || factor == -1 ? input->dim(++axis) * factor : factor);
    }
    const Value list = dim_values(input->graph(), std::move(elements));
    item.tensor = cast(reshape(list, to_dims(form.shape)), form.dtype);
  }
  return item;
}

Exit leave(const onnx::Item& item, Values& outputs) {
  if (item.sequence) {
    outputs.insert(outputs.end(), item.sequence->begin(), item.sequence->end());
    return {Exit::Kind::sequence, item.sequence->size()};
  }
  if (!item.tensor) return {};
  outputs.push_back(*item.tensor);
  Exit exit{Exit::Kind::tensor, 1, item.type, 0};
  for (int axis = 0; axis < item.tensor->rank(); ++axis) {
    // An axis that is empty for now is a constant too.
    const Dim& dim = item.tensor->dim(axis);
    if (!dim.is_constant() || dim == 0) exit.dynamic |= std::uint64_t{1} << axis;
  }
  return exit;
}

Data data_of(std::span<const Exit> exits, std::span<const Tensor> outputs) {
  Data data;
  data.reserve(exits.size());
  for (const Exit& exit : exits) {
    Datum& datum = data.emplace_back(Datum{{}, exit.type, exit.dynamic});
    const std::span<const Tensor> own = outputs.first(exit.tensor_count);
    if (exit.kind == Exit::Kind::tensor) datum.value = own.front();
    if (exit.kind == Exit::Kind::sequence) datum.value = Sequence({own.begin(), own.end()});
    outputs = outputs.subspan(exit.tensor_count);
  }
  return data;
}

}  // namespace roost::segments
