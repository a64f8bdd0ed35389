#include "onnx/reader/file_kind.h"

#include <algorithm>
#include <array>

namespace roost::onnx {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr std::string_view kLfsMagic = "version https://git-lfs";

constexpr std::array<Signature, 15> kSignatures = {{
    {0, kLfsMagic, "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    {0, "\x1f\x8b", "a gzip archive; unpack it first"},
    {0, "BZh", "a bzip2 archive; unpack it first"},
    {0, "\xfd\x37zXZ", "an xz archive; unpack it first"},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard archive; unpack it first"},
    {0, "7z\xbc\xaf", "a 7z archive; unpack it first"},
    {257, "ustar\0"sv, "a tar archive; unpack it first"},
    {257, "ustar  ", "a tar archive; unpack it first"},
    {4, "\0\0\0\0{\""sv, "a safetensors file, which holds weights but no graph"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
    {0, "\x80\x04\x95", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
    {0, "GGUF", "a GGUF file"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; export the model to ONNX"},
    // The zeros end a small offset. A model has the start of its producer's name at byte 4.
    {2, "\0\0TFL3"sv, "a TensorFlow Lite model"},
    {2, "\0\0ORTM"sv, "a model in onnxruntime's own .ort format"},
}};

// A model starts with the tag of its IR version, which is not a character of text.
constexpr char kIrVersionTag = 0x08;

std::optional<std::string_view> describe_text(std::string_view head) {
  const auto is_text = [](unsigned char c) { return c >= ' ' || (c >= '\t' && c <= '\r'); };
  if (!std::all_of(head.begin(), head.end(), is_text)) return std::nullopt;
  const std::size_t first = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  const char opening = first == std::string_view::npos ? ' ' : head[first];
  if (opening == '<') return "an HTML or XML page; download the raw file, not the page about it";
  if (opening == '{') return "a JSON file";
  return "a text file";
}

}  // namespace

bool is_lfs_pointer(std::string_view file) { return file.starts_with(kLfsMagic); }

std::optional<std::string_view> describe_other_format(std::string_view file) {
  const std::string_view head = file.substr(0, 512);
  for (const Signature& signature : kSignatures) {
    if (signature.offset <= head.size() &&
        head.substr(signature.offset).starts_with(signature.magic)) {
      return signature.description;
    }
  }
  if (head.starts_with(kIrVersionTag)) return std::nullopt;
  if (head.starts_with("PK\x03\x04")) {
    return head.find("data.pkl") != std::string_view::npos
               ? "a PyTorch checkpoint; export the model with torch.onnx.export"
               : "a zip archive; unpack it first";
  }
  return describe_text(head);
}

}  // namespace roost::onnx
