// Common layers on resident tensors, with PyTorch's argument names.
//
// A call returns before the device has finished. It runs on the device of its operands; if some
// are on the CPU and some on a GPU, on that GPU. Operands must share a dtype.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "roost/quantized.h"
#include "roost/session.h"
#include "roost/tensor.h"

namespace roost::ops {

/// The caller's CUDA stream to run on, or else one of Roost's. The CPU ignores it.
using OnStream = std::optional<Stream>;
/// Height, then width.
using Size2d = std::array<std::int64_t, 2>;

struct Conv2dOptions {
  Size2d stride = {1, 1};
  Size2d padding = {0, 0};
  Size2d dilation = {1, 1};
  std::int64_t groups = 1;
  Precision precision = Precision::exact;
};

/// input [N, C, H, W], weight [M, C / groups, kH, kW], bias [M].
Tensor conv2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const Conv2dOptions& options = {}, OnStream stream = {});

struct MaxPool2dOptions {
  Size2d kernel_size = {1, 1};
  /// The kernel size, if absent.
  std::optional<Size2d> stride = std::nullopt;
  Size2d padding = {0, 0};
  Size2d dilation = {1, 1};
  bool ceil_mode = false;
};

struct MaxPool2dResult {
  Tensor output;
  /// int64 positions in each H * W plane.
  Tensor indices;
};

/// input [N, C, H, W].
Tensor max_pool2d(const Tensor& input, const MaxPool2dOptions& options, OnStream stream = {});
MaxPool2dResult max_pool2d_with_indices(const Tensor& input, const MaxPool2dOptions& options,
                                        OnStream stream = {});

/// Each is [C]. They may be of any float dtype, whatever the input's is.
struct BatchNormParameters {
  Tensor running_mean;
  Tensor running_var;
  std::optional<Tensor> weight = std::nullopt;
  std::optional<Tensor> bias = std::nullopt;
  /// How far training moves the running statistics toward those of the batch.
  double momentum = 0.1;
  double eps = 1e-5;
};

struct BatchNormResult {
  Tensor output;
  Tensor running_mean;
  /// Updated with the unbiased variance, as in PyTorch.
  Tensor running_var;
};

/// input [N, C, ...], normalised by the running statistics.
Tensor batch_norm(const Tensor& input, const BatchNormParameters& parameters, OnStream stream = {});
/// Normalised by the statistics of the batch.
BatchNormResult batch_norm_training(const Tensor& input, const BatchNormParameters& parameters,
                                    OnStream stream = {});

/// Elements of -infinity get 0. A row with nothing else gives NaN, as in PyTorch.
Tensor softmax(const Tensor& input, int dim = -1, OnStream stream = {});

/// The int64 position of the first maximum; with no `dim`, among all elements in row-major order.
Tensor argmax(const Tensor& input, std::optional<int> dim = {}, bool keepdim = false,
              OnStream stream = {});

/// numpy's matmul.
Tensor matmul(const Tensor& input, const Tensor& other, Precision precision = Precision::exact,
              OnStream stream = {});
/// The same, unpacking `other` as it is read. The result has the dtype of `input`.
Tensor matmul(const Tensor& input, const QuantizedTensor& other,
              Precision precision = Precision::exact, OnStream stream = {});

/// Takes the scales, and any zero points, from the range of the data. Ties round to even.
QuantizedTensor quantize(const Tensor& input, const Quantization& scheme, OnStream stream = {});
/// The same with given ones, shaped as QuantizedTensor holds them. Values out of range saturate.
QuantizedTensor quantize(const Tensor& input, const Quantization& scheme, const Tensor& scales,
                         const std::optional<Tensor>& zero_points, OnStream stream = {});
Tensor dequantize(const QuantizedTensor& input, OnStream stream = {});

Tensor cast(const Tensor& input, DType dtype, OnStream stream = {});

// Arithmetic broadcasts as numpy does. Integers wrap, and their division rounds toward zero.

Tensor add(const Tensor& input, const Tensor& other, OnStream stream = {});
Tensor sub(const Tensor& input, const Tensor& other, OnStream stream = {});
Tensor mul(const Tensor& input, const Tensor& other, OnStream stream = {});
Tensor div(const Tensor& input, const Tensor& other, OnStream stream = {});
Tensor maximum(const Tensor& input, const Tensor& other, OnStream stream = {});
Tensor minimum(const Tensor& input, const Tensor& other, OnStream stream = {});

}  // namespace roost::ops
