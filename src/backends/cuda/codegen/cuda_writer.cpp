#include "backends/cuda/codegen/cuda_writer.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/device/workspace.h"
#include "backends/gpu/codegen/names.h"
#include "tensor/index_in.h"

namespace roost::cuda {
namespace {

// How the templates know what the target can do.
std::string macros_of(const Target& target) {
  std::string text;
  const auto define = [&](std::string_view name) { text += fmt::format("#define {} 1\n", name); };
  std::ranges::for_each(target.ptx, define);
  if (target.async_copy != AsyncCopy::none) define("HAS_ASYNC_COPY");
  if (target.cluster > 1) define("HAS_CLUSTERS");
  if (target.dependent_launch) define("HAS_DEPENDENT_LAUNCH");
  const MatrixInstruction* mma = target.mma_for(DType::float16);
  if (mma != nullptr && mma->k == 8) define("HAS_SHORT_MMA");
  return text;
}

}  // namespace

std::string CudaWriter::argument(const Dim& dim) {
  if (context_.table->changes(dim)) return text(dim);
  kernel_.dims.push_back(dim);
  return fmt::format("Index(a.dims[{}])", kernel_.dims.size() - 1);
}

std::string CudaWriter::wide_text(const Dim& dim) {
  if (passes_all_sizes_ && !context_.table->changes(dim)) {
    kernel_.dims.push_back(dim);
    return fmt::format("a.dims[{}]", kernel_.dims.size() - 1);
  }
  if (dim.is_constant()) return std::to_string(dim.hint());
  if (context_.table->changes(dim)) return from_table(dim);
  return fmt::format("a.dims[{}]", index_in(kernel_.dims, dim));
}

void CudaWriter::function(std::string_view result, std::string_view name,
                          std::string_view parameters, std::string_view statements) {
  line("INLINE {} {}(const Args& a{}{}) {{\n  {}\n}}", result, name, parameters.empty() ? "" : ", ",
       parameters, statements);
}

void CudaWriter::pointer(std::string_view name, const Pointer& pointer, DType dtype) {
  line("INLINE {}* {}(const Args& a) {{ return {}; }}", stored_type(dtype), name,
       address(pointer, dtype));
}

void CudaWriter::element(DType dtype) {
  line("using Element = {};\nusing Word = {};", stored_type(dtype),
       size_of(dtype) == 8 ? "u64" : "u32");
}

void CudaWriter::reduction(Reduction reduction, DType dtype) {
  include("reductions");
  line("using Reduction = Reduce_{}<{}>;", name_of(reduction), register_type(dtype));
}

void CudaWriter::workspace(std::int64_t bytes_each) {
  pointer("workspace", {Pointer::kWorkspace}, DType::uint32);
  define("kCounters", Workspace::kCounters);
  define("kMostSplitSums",
         std::min<std::int64_t>(Workspace::kPartBytes / bytes_each, Workspace::kCounters));
  include("workspace");
}

void CudaWriter::track(const Extremes& extremes, DType dtype) {
  // As an argument, so that the layers of a model share a binary.
  const std::string offset = argument(extremes.offset);
  cells_ = fmt::format("{} + {}", address({extremes.slot}, DType::float32), offset);
  tracked_type_ = stored_type(dtype);
}

std::string CudaWriter::from_table(const DecodeTable::Entry& entry) {
  return fmt::format("read_table(a.pointers[{}], {})", pointer_index({Pointer::kDecodeTable}),
                     index_in(context_.table->entries, entry));
}

std::string CudaWriter::address(const Pointer& pointer, DType dtype) {
  const bool is_fresh =
      pointer.slot == Pointer::kStatus ||
      (pointer.slot >= 0 && context_.slots[pointer.slot].kind == Slot::Kind::output);
  if (is_fresh && !context_.table->symbols.empty()) {
    return fmt::format("in_global_memory<{}>({})", stored_type(dtype), from_table(pointer));
  }
  return fmt::format("static_cast<{}*>(a.pointers[{}])", stored_type(dtype),
                     pointer_index(pointer));
}

std::string CudaWriter::prefetches() {
  constexpr std::int64_t kSmall = 32 * 1024;
  std::string statements;
  for (std::size_t i = 0; i < kernel_.pointers.size(); ++i) {
    const Pointer& pointer = kernel_.pointers[i];
    if (pointer.slot < 0 || pointer.packing) continue;
    const Slot& slot = context_.slots[pointer.slot];
    if (slot.kind == Slot::Kind::constant && slot.bytes().hint() <= kSmall) {
      statements +=
          fmt::format("prefetch_small_weight(a.pointers[{}], {});\n  ", i, text(slot.bytes()));
    }
  }
  return statements;
}

Kernel CudaWriter::finish(std::string name, std::string description, const LaunchShape& launch) {
  const std::string prologue = prefetches();
  std::string source =
      macros_of(context_.target) + fmt::format(
                                       "#include \"expression.cuh\"\nusing Index = {};\nusing "
                                       "UIndex = {};\nstruct Parameters {{\n",
                                       context_.wide_indices ? "i64" : "i32",
                                       context_.wide_indices ? "u64" : "u32");
  if (!kernel_.maps.empty()) source += fmt::format("  TensorMap maps[{}];\n", kernel_.maps.size());
  source += fmt::format("  void* pointers[{}];\n", kernel_.pointers.size());
  if (!kernel_.dims.empty()) source += fmt::format("  i64 dims[{}];\n", kernel_.dims.size());
  source += fmt::format("}};\nconstexpr int kThreads = {};\n", launch.threads);
  std::string statements = prologue + "run(a);";
  if (cells_.empty()) {
    source += "using Args = Parameters;\n";
  } else {
    source += "#include \"extremes.cuh\"\n";
    // A kernel that asks for shared memory at launch may have none to spare.
    statements = fmt::format(
        "const Args a = {{{}, given.pointers, {}}};\n  {}\n  a.extremes.publish<{}, {}>({});",
        kernel_.maps.empty() ? "nullptr" : "given.maps",
        kernel_.dims.empty() ? "nullptr" : "given.dims", statements, tracked_type_,
        launch.shared_bytes == 0, cells_);
  }
  source += body_;
  source += fmt::format(
      "extern \"C\" __global__ void __launch_bounds__(kThreads{}){}\n"
      "{}(const GRID_CONSTANT Parameters {}) {{\n  {}\n}}\n",
      launch.blocks_per_core > 0 ? fmt::format(", {}", launch.blocks_per_core) : "",
      launch.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", launch.cluster) : "", name,
      cells_.empty() ? "a" : "given", statements);

  kernel_.name = std::move(name);
  kernel_.description = std::move(description);
  kernel_.source = std::move(source);
  kernel_.table = context_.table;
  kernel_.blocks = launch.blocks;
  kernel_.threads = launch.threads;
  kernel_.shared_bytes = launch.shared_bytes;
  if (launch.persistent) {
    const int resident = context_.target.cores * launch.blocks_per_core;
    kernel_.most_blocks = resident / launch.cluster * launch.cluster;
  }
  return std::move(kernel_);
}

std::string_view stored_type(DType dtype) {
  switch (dtype) {
    case DType::float32: return "float";
    case DType::float64: return "double";
    case DType::boolean: return "bool";
    default: return short_name(dtype);
  }
}

std::string_view register_type(DType dtype) {
  return is_narrow_float(dtype) ? "float" : stored_type(dtype);
}

std::string CudaWriter::literal(DType dtype, const Scalar& value) const {
  if (dtype == DType::float64) {
    return fmt::format("__longlong_as_double({:#x}ULL)", std::bit_cast<std::uint64_t>(value.real));
  }
  if (is_float(dtype)) {
    return fmt::format("__uint_as_float({:#x}U)",
                       std::bit_cast<std::uint32_t>(static_cast<float>(value.real)));
  }
  return fmt::format("{}({:#x}ULL)", stored_type(dtype), static_cast<std::uint64_t>(value.integer));
}

}  // namespace roost::cuda
