#include "runtime/overwrites.h"

#include <algorithm>

#include "passes/pipeline.h"
#include "runtime/cache_versions.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

std::shared_ptr<const CacheWrite::Rows> rows_of(const Tensor& starts, std::int64_t tokens) {
  const auto rows = std::make_shared<CacheWrite::Rows>();
  rows->ends = rows->starts = starts.to_vector<std::int64_t>();
  for (std::int64_t& end : rows->ends) end += tokens;
  return rows;
}

}  // namespace

Overwrites::Overwrites(const Growth& growth, const Backend& backend, Guards& guards)
    : list_(growth.overwrites) {
  if (!growth.starts.empty()) starts_.emplace(growth.starts, guards);
  if (growth.saved.empty()) return;
  Schedule saving = run_passes(growth.saved, backend, {});
  saving.decode_symbols = growth.decode_symbols;
  saving_ = std::make_unique<CompiledSchedule>(std::move(saving), backend, guards);
}

std::vector<Tensor> Overwrites::save(Bound bound, std::span<const Tensor> feed,
                                     Binding::Site site) const {
  const Shape& symbols = bound.binding.symbols();
  if (!bound.saving || !bound.saving->advance(symbols)) {
    bound.saving.emplace(*saving_, symbols);
  }
  EventPtr end;
  site.end = &end;
  std::vector<Tensor> saved = bound.saving->run(feed, site, Binding::Action::launch);
  // An index out of range is a fault of the present, and must not spoil the past.
  for (const Tensor& tensor : saved) tensor.state().buffer->after_write(site.queue, end);
  return saved;
}

std::vector<Tensor> Overwrites::run(Bound bound, std::span<const Tensor> feed, Binding::Site site,
                                    Binding::Action action,
                                    std::vector<double>* step_seconds) const {
  const Shape& symbols = bound.binding.symbols();
  const std::vector<Tensor> starts = starts_ ? starts_->run(feed, symbols) : std::vector<Tensor>();
  std::vector<Tensor> fed(feed.begin(), feed.end());
  std::vector<CacheWrite> writes;
  writes.reserve(list_.size());
  CacheWrite::Options options{.may_claim = action == Binding::Action::launch};
  const Overwrite* previous = nullptr;
  for (const Overwrite& overwrite : list_) {
    if (previous == nullptr || overwrite.room != previous->room)
      options.room = evaluate(overwrite.room, symbols);
    if (previous == nullptr || overwrite.starts != previous->starts ||
        overwrite.tokens != previous->tokens) {
      options.rows = overwrite.starts
                         ? rows_of(starts[*overwrite.starts], overwrite.tokens.evaluate(symbols))
                         : nullptr;
    }
    writes.emplace_back(feed[overwrite.input], options, site.device, site.queue);
    previous = &overwrite;
  }
  const auto feed_buffers = [&] {
    for (std::size_t i = 0; i < list_.size(); ++i) fed[list_[i].input] = writes[i].memory();
  };

  std::vector<Tensor> saved;
  if (std::ranges::any_of(writes, &CacheWrite::must_save)) {
    feed_buffers();
    saved = save(bound, fed, site);
  }
  for (std::size_t i = 0; i < list_.size(); ++i) {
    std::optional<CacheWrite::Saved> own;
    if (writes[i].must_save()) own = {saved[list_[i].cells], saved[list_[i].positions]};
    writes[i].claim(std::move(own));
  }
  feed_buffers();

  StatusPtr status;
  site.status = &status;
  std::vector<Tensor> results = bound.binding.run(fed, site, action, step_seconds);
  for (std::size_t i = 0; i < list_.size(); ++i) {
    results.insert(results.begin() + list_[i].output,
                   writes[i].present(evaluate(list_[i].shape, symbols), status));
  }
  return results;
}

}  // namespace roost
