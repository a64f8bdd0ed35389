#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/guards.h"
#include "roost/session.h"

namespace roost {

/// Whether feeds may be joined along their first axis, with no answer changed but by rounding.
/// Like a plan, it is made for one feed's shapes, and holds for all that pass its guards.
class RowAnalysis {
 public:
  /// `shapes` follows the model's inputs. Their first sizes stand for any from 1 to `most_rows`.
  RowAnalysis(const Session& session, const std::vector<Shape>& shapes, std::int64_t most_rows);

  /// Why they may not be joined. Empty if they may.
  const std::string& obstacle() const { return obstacle_; }
  bool covers(const std::vector<Shape>& shapes) const;

 private:
  std::string find_obstacle(const Session& session);
  bool holds_for_all_rows(Shape symbols) const;

  std::int64_t most_rows_;
  Guards guards_;
  std::vector<Dims> shapes_;
  std::string obstacle_;
};

}  // namespace roost
