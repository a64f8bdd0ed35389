// The field numbers are those of onnx.proto.
#include "onnx/reader/skeleton.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>

#include "onnx/limits.h"
#include "onnx/reader/pages.h"

namespace roost::onnx {
namespace {

/// Covers the tag and the length of any field.
constexpr std::uint64_t kLongestHeader = 20;
constexpr std::uint64_t kReadAhead = 16U << 10U;

enum class Part : std::uint8_t { model, graph, node, attribute, tensor, raw_data, other };

Part part_of(Part message, std::uint32_t field) {
  using enum Part;
  if (message == model && field == 7) return graph;
  if (message == graph && field == 1) return node;
  if (message == graph && field == 5) return tensor;
  if (message == node && field == 5) return attribute;
  if (message == attribute && field == 5) return tensor;
  if (message == attribute && field == 6) return graph;
  return message == tensor && field == 9 ? raw_data : other;
}

// Walks the image from front to back, and fills it just ahead of what it looks at.
class SkeletonReader {
 public:
  SkeletonReader(const File& file, char* image) : file_(file), image_(image) {}

  void read(Part part, std::string_view bytes, int nesting) {
    const std::uint64_t end = offset_of(std::to_address(bytes.end()));
    const bool is_large = bytes.size() >= kLeastDeferredBytes;
    if (is_large && part == Part::raw_data) {
      filled_ = std::max(filled_, end);
    } else if (is_large && part != Part::other && nesting <= kMaxNesting) {
      read_fields(part, bytes, nesting);
    } else {
      fill_to(end);
    }
  }

 private:
  void read_fields(Part message, std::string_view bytes, int nesting) try {
    for (protozero::pbf_reader field(bytes.data(), bytes.size()); field;) {
      fill_to(offset_of(field.data().data()) + kLongestHeader);
      field.next();
      if (field.wire_type() != protozero::pbf_wire_type::length_delimited) {
        field.skip();
        continue;
      }
      const Part part = part_of(message, field.tag());
      const protozero::data_view view = field.get_view();
      read(part, {view.data(), view.size()},
           nesting + (message == Part::attribute && part == Part::graph ? 1 : 0));
    }
  } catch (const protozero::exception&) {
    // The parser stops at the same field, so it needs nothing more of this message.
    filled_ = std::max(filled_, offset_of(std::to_address(bytes.end())));
  }

  std::uint64_t offset_of(const char* byte) const { return byte - image_; }

  void fill_to(std::uint64_t end) {
    if (std::min(end, file_.size()) <= filled_) return;
    end = std::min(end + kReadAhead, file_.size());
    file_.read(filled_, {image_ + filled_, end - filled_});
    filled_ = end;
  }

  const File& file_;
  char* image_;
  std::uint64_t filled_ = 0;
};

}  // namespace

Bytes read_skeleton(const File& file) {
  const std::shared_ptr<char> pages = allocate_pages(file.size(), Filling::scattered);
  const std::string_view image(pages.get(), file.size());
  SkeletonReader(file, pages.get()).read(Part::model, image, 0);
  return {image, pages};
}

}  // namespace roost::onnx
