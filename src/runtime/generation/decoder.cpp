#include "runtime/generation/decoder.h"

#include <algorithm>
#include <bit>

#include "onnx/reader/supplies.h"
#include "roost/cancel.h"
#include "runtime/generation/paged_graph.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost::generation {
namespace {

// With fewer rows, a GEMM may be a GEMV in another plan.
constexpr std::int64_t kFewestPromptTokens = 16;
constexpr std::int64_t kNarrowestTable = 16;
// Kernels keep to 32-bit positions in such a pool, and Vulkan has no others.
constexpr std::int64_t kMostPoolElements = 1 << 30;

ProgramOptions program_options(const LanguageModelOptions& options) {
  return {.threads = options.threads, .is_model = true};
}

std::vector<ProgramInput> step_inputs(const onnx::Model& model, const Ports& ports, bool any_rows,
                                      bool any_tokens) {
  std::vector<ProgramInput> inputs = {{"ids", {any_rows, any_tokens}},
                                      {"rows", {any_rows, false}},
                                      {"tables", {any_rows, true}},
                                      {"latest", {}}};
  for (const Past& past : ports.pasts) {
    std::vector<bool> dynamic(past.cell.size() + 1);
    dynamic[past.is_state() ? 0 : 1] = true;
    inputs.push_back({model.inputs()[past.input].name, std::move(dynamic)});
  }
  return inputs;
}

// Only the cell kZeros is cleared, in each head. No other is read before it is written, so the host
// commits memory as streams come to need it.
Tensor new_pool(const Past& past, std::int64_t cells, DeviceState& device) {
  const std::int64_t heads = past.is_state() ? 1 : past.cell[0];
  const std::vector<std::byte> zeros(past.cell_bytes() / heads);
  Shape shape = past.cell;
  shape.insert(shape.begin() + (past.is_state() ? 0 : 1), cells);
  Queue& queue = device.queue();
  BufferPtr buffer = device.allocate(byte_count(past.dtype, shape), queue, MemoryPool::Fit::tight);
  for (std::int64_t head = 0; head < heads; ++head) {
    queue.upload(buffer->data() + (head * cells + kZeros) * zeros.size(), zeros.data(),
                 zeros.size());
  }
  buffer->after_write(queue, queue.record());
  return dense_tensor(std::move(buffer), past.dtype, std::move(shape));
}

Tensor on_host(const std::vector<std::int32_t>& numbers, std::int64_t rows) {
  return tensor(numbers.data(), DType::int32, {rows, std::ssize(numbers) / rows}, host_device());
}

}  // namespace

Decoder::Decoder(const Config& config, const LanguageModelOptions& options)
    : Decoder(onnx::Model::read(config.model_file, {}), config, options) {}

Decoder::Decoder(const onnx::Model& model, const Config& config,
                 const LanguageModelOptions& options) try
    : device_(roost::device(options.device)),
      ports_(model, config),
      traced_pages_(pages_for(std::min(config.context_length, kMostPoolElements))),
      prompts_(device_, program_options(options), step_inputs(model, ports_, true, true),
               holding_weights(paged_tracer(model, ports_, traced_pages_))),
      batch_(device_, program_options(options), step_inputs(model, ports_, true, false),
             prompts_.tracer()),
      alone_(device_, program_options(options), step_inputs(model, ports_, false, false),
             prompts_.tracer()),
      sampler_(device_, program_options(options)),
      context_pages_(traced_pages_),
      max_streams_(options.max_streams),
      chunk_tokens_(std::min<std::int64_t>(
          options.chunk_tokens.value_or(device_.state().is_host() ? 256 : 2048),
          context_pages_ * kPageTokens * kMostPrompts)) {
  for (const Past& past : ports_.pasts) {
    (past.is_state() ? state_bytes_ : token_bytes_) += past.cell_bytes();
  }
  allocate_cache();
  compile_steps();
  held_weights_.reset();
  context_pages_ = traced_pages_;
  if (options.cache_bytes) {
    fit_cache(static_cast<std::int64_t>(std::min<std::size_t>(*options.cache_bytes, 1ULL << 60U)));
    allocate_cache();
  } else {
    allocate_default_cache();
  }
  prepare({});
} catch (const Error& error) {
  fail("cannot generate with \"{}\": {}", config.model_file.string(), error.what());
}

// The CPU packs weights into the same memory, which would then have to hold them twice.
Tracer Decoder::holding_weights(Tracer tracer) {
  if (device_.state().is_unified()) return tracer;
  return [this, tracer = std::move(tracer)](Graph& graph, const Values& inputs) {
    Values outputs = tracer(graph, inputs);
    if (!held_weights_) return outputs;
    held_weights_->clear();
    for (const Value value : reachable(outputs)) {
      if (const auto* constant = value.as<Constant>()) held_weights_->push_back(constant->tensor);
    }
    return outputs;
  };
}

// Each size has a recording of its own on a GPU, where a few more rows cost little.
std::int64_t Decoder::rounded(std::int64_t size) const {
  const int digits = device_.state().is_host() ? 4 : 2;
  const auto width = static_cast<int>(std::bit_width<std::uint64_t>(size));
  const std::int64_t unit = std::int64_t{1} << std::max(width - digits, 0);
  return (size + unit - 1) / unit * unit;
}

std::int64_t Decoder::padded_tokens(std::int64_t count) const {
  if (has_states()) return count;
  return std::min(std::max(rounded(count), kFewestPromptTokens), context_pages_ * kPageTokens - 1);
}

std::int64_t Decoder::shortest_chunk() const { return has_states() ? kFewestPromptTokens : 2; }

// The first that a plan meets chooses its kernels on a GPU. The CPU only wants it to be quick.
std::vector<std::int64_t> Decoder::batch_sizes() const {
  std::vector<std::int64_t> sizes;
  for (std::int64_t size = 1; size < max_streams_; size = rounded(size + 1)) sizes.push_back(size);
  sizes.push_back(max_streams_);
  if (!device_.state().is_host()) std::ranges::reverse(sizes);
  return sizes;
}

Program& Decoder::program_for(Size size) {
  if (size.tokens > 1) return prompts_;
  return size.rows > 1 || device_.state().is_host() ? batch_ : alone_;
}

std::vector<Tensor> Decoder::feed_for(std::span<const Row> rows, Size size) const {
  std::int64_t longest = size.tokens;
  for (const Row& row : rows) longest = std::max(longest, row.draw.length);
  std::int64_t width = kNarrowestTable;
  while (width < pages_for(longest + 1)) width *= 2;
  width = std::min(width, context_pages_);

  std::vector<Token> ids(size.rows * size.tokens);
  std::vector<std::int32_t> fields;
  std::vector<Page> tables(size.rows * width);
  for (std::int64_t index = 0; index < size.rows; ++index) {
    if (index >= std::ssize(rows)) {
      fields.insert(fields.end(), {1, 0, kDiscarded});
      continue;
    }
    const auto& [draw, count, pages] = rows[index];
    for (std::int64_t back = 1; back <= count; ++back) {
      const std::int64_t position = draw.length - back;
      ids[(index + 1) * size.tokens - back] =
          position < std::ssize(draw.known) ? draw.known[position] : kLastSampled;
    }
    fields.insert(fields.end(), {static_cast<std::int32_t>(draw.length),
                                 static_cast<std::int32_t>(count), draw.slot});
    std::ranges::copy(pages.first(pages_for(draw.length)), tables.begin() + index * width);
  }
  std::vector feed = {on_host(ids, size.rows), on_host(fields, size.rows),
                      on_host(tables, size.rows)};
  feed.insert(feed.end(), cache_.begin(), cache_.end());
  return feed;
}

Tensor Decoder::step(std::span<const Row> rows) {
  Size size{std::ssize(rows), std::ranges::max(rows, {}, &Row::count).count};
  if (size.tokens > 1) {
    size.tokens = padded_tokens(size.tokens);
  } else {
    size.rows = std::min(rounded(size.rows), max_streams_);
  }
  const Tensor logits = program_for(size).run(feed_for(rows, size)).front();
  std::vector<Draw> draws;
  draws.reserve(rows.size());
  for (const Row& row : rows) draws.push_back(row.draw);
  return sampler_.sample(logits, draws, cache_.front());
}

void Decoder::prepare(const Sampling& sampling) {
  const std::int64_t zero = 0;
  const Tensor element = tensor(&zero, logits_dtype_, {1}, host_device());
  for (const std::int64_t rows : batch_sizes()) {
    sampler_.compile(sampling, strided_view(element, {rows, vocabulary_size_}, {0, 0}, 0),
                     cache_.front());
  }
}

Decoder::Size Decoder::chunk_of(std::int64_t rows, std::int64_t tokens) const {
  return {rows, std::min(padded_tokens(std::max(tokens / rows, kFewestPromptTokens)),
                         context_pages_ * kPageTokens - 1)};
}

void Decoder::visit_steps(const Visitor& visit) {
  const auto step = [&](std::string_view title, Size size) {
    visit(title, program_for(size), feed_for({}, size));
  };
  step("A chunk of a prompt", chunk_of(1, chunk_tokens_));
  if (streams_ > 1) step("A step of all streams", {streams_, 1});
  step("A step of one stream", {1, 1});
}

// A new plan runs once, on padding alone, since the CPU packs its weights only then.
void Decoder::compile_steps() {
  std::vector<Size> sizes = {chunk_of(std::min(kMostPrompts, max_streams_), chunk_tokens_),
                             chunk_of(1, chunk_tokens_), chunk_of(1, 1)};
  if (device_.state().is_host()) std::ranges::reverse(sizes);
  for (const std::int64_t rows : batch_sizes()) sizes.push_back({rows, 1});
  for (const Size size : sizes) {
    CancelScope::check();
    const std::vector<Tensor> feed = feed_for({}, size);
    if (!program_for(size).compile(feed)) continue;
    const Tensor logits = program_for(size).run(feed).front();
    vocabulary_size_ = logits.shape().back();
    logits_dtype_ = logits.dtype();
  }
  // Runs then stay on one queue, whichever thread starts them.
  device_.synchronize();
}

std::int64_t Decoder::cache_bytes() const {
  return (pages_ + 1) * kPageTokens * token_bytes_ + (streams_ + kReservedSlots) * state_bytes_;
}

// States get up to half of it.
void Decoder::fit_cache(std::int64_t budget) {
  std::int64_t streams = max_streams_;
  if (has_states())
    streams = std::clamp<std::int64_t>(budget / 2 / state_bytes_ - kReservedSlots, 1, streams);
  std::int64_t pages = streams * context_pages_;
  for (const Past& past : ports_.pasts) {
    const std::int64_t most = kMostPoolElements / element_count(past.cell);
    if (past.is_state()) streams = std::min(streams, most - kReservedSlots);
    if (!past.is_state()) pages = std::min(pages, most / kPageTokens - 1);
  }
  const std::int64_t for_states = (streams + kReservedSlots) * state_bytes_;
  const std::int64_t page_bytes = kPageTokens * token_bytes_;
  if (page_bytes > 0) pages = std::min(pages, (budget - for_states) / page_bytes - 1);
  if (pages < 1 || streams < 1 || for_states > budget) {
    fail("a cache of {} bytes is too small: one page for one stream takes {}", budget,
         2 * page_bytes + (1 + kReservedSlots) * state_bytes_);
  }
  streams_ = streams;
  pages_ = pages;
}

void Decoder::allocate_cache() {
  const std::int64_t slots = streams_ + kReservedSlots;
  cache_ = {tensor(std::vector<Token>(slots).data(), DType::int32, {slots}, device_)};
  for (const Past& past : ports_.pasts) {
    cache_.push_back(
        new_pool(past, past.is_state() ? slots : (pages_ + 1) * kPageTokens, device_.state()));
  }
}

// Other processes may hold a part of the memory, so it halves until it fits.
void Decoder::allocate_default_cache() {
  DeviceState& device = device_.state();
  const MemoryPool::Usage usage = device.pool().usage();
  const std::size_t total = std::min(device.total_memory(), usage.limit.value_or(SIZE_MAX));
  std::size_t budget = (total - std::min(usage.in_use, total)) / 2;
  if (device.is_unified()) budget = std::min(budget, device.total_memory() / 8);
  for (fit_cache(static_cast<std::int64_t>(budget));; fit_cache(cache_bytes() / 2)) {
    try {
      return allocate_cache();
    } catch (const Error&) {
      cache_.clear();
      device_.trim();
    }
  }
}

}  // namespace roost::generation
