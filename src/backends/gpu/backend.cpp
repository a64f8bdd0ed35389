#include "backends/gpu/backend.h"

#include <utility>

#include "backends/gpu/abilities.h"
#include "backends/gpu/executable.h"
#include "backends/gpu/families/scatter.h"
#include "backends/gpu/families/weight_codes.h"
#include "graph/build.h"

namespace roost::gpu {
namespace {

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::shared_ptr<const Platform> platform, const BackendOptions& options)
      : table_{std::move(platform), options} {
    table_.target = table_.platform->target();
    table_.target.rounds_to_tf32 = options.tf32;
    // A step that has no op of its own is of family 0.
    table_.families = {&kMap, &kWindow};
    for (const Family* own : table_.platform->families()) table_.families.push_back(own);
    table_.families.insert(table_.families.end(),
                           {&kRows, &kReduce, &kConcat, &kScan, &kSort, &kScatter});
  }

  std::optional<Match> select(Value node) const override {
    if (!is_computable(node, table_.target)) return table_.options.host->select(node);
    for (int family = 0; family < std::ssize(table_.families); ++family) {
      if (std::optional<Absorbs> absorbs = table_.families[family]->match(node, table_.target)) {
        // The code that stores a result is generated, and so follows any strides.
        absorbs->placement = absorbs->result || node.as<Concat>() != nullptr;
        absorbs->pairs = absorbs->result && node.as<MatMul>() != nullptr;
        absorbs->extremes |= absorbs->result && table_.target.tracks_extremes;
        return Match{family, *absorbs};
      }
    }
    return std::nullopt;
  }

  Value prepare(Value node) const override {
    if (!is_computable(node, table_.target)) return set_apart(node, table_.target);
    if (table_.options.deterministic && node.as<Scatter>() != nullptr) {
      return scatter_in_fixed_order(node);
    }
    if (const std::optional<Value> coded = with_weight_codes(node)) {
      return prepare(select(*coded) ? *coded : decompose(*coded).value());
    }
    const Family& family = *table_.families[select(node).value().family];
    return family.prepare != nullptr ? family.prepare(node, table_.target) : node;
  }

  std::unique_ptr<Executable> compile(const Schedule& schedule, Guards& guards) const override {
    return make_executable(schedule, guards, table_);
  }

 private:
  KernelTable table_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(std::shared_ptr<const Platform> platform,
                                      const BackendOptions& options) {
  return std::make_shared<GpuBackend>(std::move(platform), options);
}

}  // namespace roost::gpu
