// The attributes that convolutions and pools share.
#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

enum class AutoPad : std::uint8_t { none, valid, same_upper, same_lower };
AutoPad auto_pad_of(const OpContext& op);

/// The window as the attributes state it, with every list filled in and auto_pad left aside.
WindowSpec stated_window(const OpContext& op, Shape sizes);
/// The same over the spatial axes of `x`, with the padding that auto_pad asks for.
WindowSpec window_over(const OpContext& op, Value x, Shape sizes);
/// The same for a pool, whose sizes are its kernel_shape.
WindowSpec pool_window(const OpContext& op, Value x);
/// Those after the batch and the channels.
Axes spatial_axes(Value x);

/// The cells from a window's first tap to its last.
Dim window_reach(const WindowSpec& window, int axis);
/// Splits the padding of an axis in two. An odd cell goes to the end, or else to the start.
void split_padding(WindowSpec& window, int axis, const Dim& total, bool odd_at_end);

/// The spatial sizes of a convolution's weight, which kernel_shape must agree with.
Shape kernel_sizes(const OpContext& op, Value x, Value weight);
/// Conv without its bias.
Value convolve(const OpContext& op, const Factor& x, const Factor& weight);
/// Adds the optional input, which has a number for each channel.
Value plus_channel_bias(Value x, const OpContext& op, int index);

}  // namespace roost::onnx
