#pragma once

#include <cstddef>
#include <memory>

namespace roost::onnx {

/// Whether all of the memory is going to be written, or only parts of it.
enum class Filling : bool { whole, scattered };

/// Zeroed memory, straight from the system: it costs nothing until it is written, and all of it
/// goes back when it is freed, which a heap does not promise. Raises an Error if there is none.
std::shared_ptr<char> allocate_pages(std::size_t bytes, Filling filling);

}  // namespace roost::onnx
