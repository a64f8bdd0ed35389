#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace roost::cpu {

/// Turns a row-major position in a few axes into an offset.
class IndexMap {
 public:
  /// Consecutive positions whose offsets are `stride()` apart.
  struct Run {
    std::int64_t offset = 0;
    std::int64_t length = 0;
  };

  /// Adds an innermost axis, merged with the last one if it continues it.
  void append(std::int64_t size, std::int64_t stride) {
    if (size == 1) return;
    if (inner_.size == 1 || inner_.stride == size * stride) {
      inner_ = {inner_.size * size, stride};
    } else {
      outer_.push_back(inner_);
      inner_ = {size, stride};
    }
  }

  std::int64_t size() const {
    std::int64_t size = inner_.size;
    for (const Axis& axis : outer_) size *= axis.size;
    return size;
  }
  std::int64_t stride() const { return inner_.stride; }
  /// Whether all the positions are one run.
  bool is_linear() const { return outer_.empty(); }
  bool is_contiguous(std::int64_t element_size) const {
    return is_linear() && (inner_.size <= 1 || inner_.stride == element_size);
  }

  /// The longest run from `position` that has at most `limit` positions.
  Run run(std::int64_t position, std::int64_t limit) const {
    if (is_linear()) return {position * inner_.stride, limit};
    const std::int64_t within = position % inner_.size;
    Run run{within * inner_.stride, std::min(limit, inner_.size - within)};
    position /= inner_.size;
    for (std::size_t axis = outer_.size() - 1; axis > 0; --axis) {
      run.offset += position % outer_[axis].size * outer_[axis].stride;
      position /= outer_[axis].size;
    }
    run.offset += position * outer_.front().stride;
    return run;
  }
  std::int64_t offset(std::int64_t position) const { return run(position, 1).offset; }

  /// Calls `visit(done, run)` for the runs that cover `count` positions from `first`, where `done`
  /// counts the positions before the run.
  template <class Visit>
  void for_each_run(std::int64_t first, std::int64_t count, const Visit& visit) const {
    for (std::int64_t done = 0; done < count;) {
      const Run next = run(first + done, count - done);
      visit(done, next);
      done += next.length;
    }
  }

 private:
  struct Axis {
    std::int64_t size = 1;
    std::int64_t stride = 0;
  };

  std::vector<Axis> outer_;
  Axis inner_;
};

}  // namespace roost::cpu
