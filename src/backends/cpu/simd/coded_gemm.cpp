#include "backends/cpu/simd/coded_gemm.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/coded_gemm.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/sums-inl.h"
#include "backends/cpu/simd/word_terms-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kWordBytes = 4;
constexpr std::int64_t kPitch = kMaxColumns * kWordBytes;
constexpr int kLargestByte = 127;

/// Rows as wide as a panel.
template <int kRows, class Lane = float>
struct PanelRows {
  using Vector = hn::Vec<Tag<Lane>>;

  /// Each vector is `make(row, vector)`.
  template <class Make>
  HWY_INLINE void fill(const Make& make) {
    ROOST_UNROLLED
    for (int row = 0; row < kRows; ++row) {
      ROOST_UNROLLED
      for (int vector = 0; vector < kMaxVectors; ++vector) at[row][vector] = make(row, vector);
    }
  }

  HWY_INLINE void clear() {
    fill([](int /*row*/, int /*vector*/) HWY_ATTR { return hn::Zero(Tag<Lane>()); });
  }

  HWY_INLINE void store(MutableBlock to) {
    fill([&](int row, int vector) HWY_ATTR {
      Whole().store(at[row][vector], to.row(row) + vector * kVectorBytes);
      return at[row][vector];
    });
  }

  Vector at[kRows][kMaxVectors];
};

HWY_INLINE Floats scale_of(const CodePanel& panel, std::int64_t block, int vector) {
  return Whole().load(panel.scales + block * kPitch + vector * kVectorBytes);
}

HWY_INLINE PanelRows<1> zero_points_of(const CodePanel& panel, std::int64_t block) {
  PanelRows<1> zeros;  // NOLINT(*-member-init)
  if (panel.zero_points == nullptr) {
    const Floats middle = splat(static_cast<float>(1 << (panel.bits - 1)));
    zeros.fill([&](int /*row*/, int /*vector*/) HWY_ATTR { return middle; });
  } else if (panel.zero_points_are_bytes) {
    zeros.fill([&](int /*row*/, int vector) HWY_ATTR {
      const std::byte* from = panel.zero_points + block * kMaxColumns + vector * kLanes;
      return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, Whole().load<std::uint8_t>(from)));
    });
  } else {
    zeros.fill([&](int /*row*/, int vector) HWY_ATTR {
      return Whole().load(panel.zero_points + block * kPitch + vector * kVectorBytes);
    });
  }
  return zeros;
}

// The weights of a model do not fit the cache.
HWY_INLINE void prefetch_ahead(const std::byte* row) {
  constexpr std::int64_t kLead = 4096;
  ROOST_UNROLLED
  for (std::int64_t line = 0; line < kPitch; line += kCacheLine) hwy::Prefetch(row + kLead + line);
}

HWY_INLINE Floats look_up(const float* codebook, Ints code) {
#if HWY_TARGET == HWY_AVX3
  return hn::TableLookupLanes(hn::LoadU(kFloats, codebook), hn::IndicesFromVec(kFloats, code));
#elif HWY_TARGET == HWY_AVX2
  const auto lanes = hn::IndicesFromVec(kFloats, hn::And(code, splat_int(kLanes - 1)));
  return hn::IfThenElse(hn::RebindMask(kFloats, hn::Lt(code, splat_int(kLanes))),
                        hn::TableLookupLanes(hn::LoadU(kFloats, codebook), lanes),
                        hn::TableLookupLanes(hn::LoadU(kFloats, codebook + kLanes), lanes));
#else
  return hn::GatherIndex(kFloats, codebook, code);
#endif
}

/// Calls `visit(steps)` for each code in a row of words, looked up or with its zero point taken
/// off.
template <int kBits, bool kLooksUp, class Visit>
HWY_INLINE void for_each_code(const CodePanel& panel, const std::byte* words,
                              const PanelRows<1>& zeros, const Visit& visit) {
  prefetch_ahead(words);
  PanelRows<1, std::int32_t> fields;  // NOLINT(*-member-init)
  fields.fill([&](int /*row*/, int vector)
                  HWY_ATTR { return Whole().load<std::int32_t>(words + vector * kVectorBytes); });
#pragma GCC unroll 4
  for (int field = 0; field < kWordBits / kBits; ++field) {
    PanelRows<1> steps;  // NOLINT(*-member-init)
    steps.fill([&](int /*row*/, int vector) HWY_ATTR {
      const Ints code = hn::And(fields.at[0][vector], splat_int((1 << kBits) - 1));
      fields.at[0][vector] = hn::ShiftRight<kBits>(fields.at[0][vector]);
      if constexpr (kLooksUp) return look_up(panel.codebook->data(), code);
      return hn::Sub(hn::ConvertTo(kFloats, code), zeros.at[0][vector]);
    });
    visit(steps);
  }
}

template <int kBits, bool kLooksUp = false>
HWY_FLATTEN void dequantize_words(const CodePanel& panel, std::int64_t word, std::int64_t end,
                                  std::byte* to) {
  for (std::int64_t block = word / panel.block_words; word < end; ++block) {
    const PanelRows<1> zeros = zero_points_of(panel, block);
    PanelRows<1> scales;  // NOLINT(*-member-init)
    scales.fill([&](int /*row*/, int vector) HWY_ATTR { return scale_of(panel, block, vector); });
    for (const std::int64_t stop = std::min(end, (block + 1) * panel.block_words); word < stop;
         ++word) {
      for_each_code<kBits, kLooksUp>(
          panel, panel.words + word * kPitch, zeros, [&](PanelRows<1>& steps) HWY_ATTR {
            steps.fill([&](int /*row*/, int vector)
                           HWY_ATTR { return hn::Mul(steps.at[0][vector], scales.at[0][vector]); });
            steps.store({to});
            to += kPitch;
          });
    }
  }
}

template <int kBits, bool kLooksUp = false>
HWY_FLATTEN void multiply_floats(const std::byte* left, const CodePanel& panel, std::byte* to) {
  PanelRows<1> totals;  // NOLINT(*-member-init)
  totals.clear();
  const std::byte* words = panel.words;
  for (std::int64_t block = 0; block < panel.blocks; ++block) {
    const PanelRows<1> zeros = zero_points_of(panel, block);
    PanelRows<1> sums;  // NOLINT(*-member-init)
    sums.clear();
    for (std::int64_t word = 0; word < panel.block_words; ++word, words += kPitch) {
      for_each_code<kBits, kLooksUp>(panel, words, zeros, [&](const PanelRows<1>& steps) HWY_ATTR {
        const Floats factor = splat(element<float>(left));
        left += kBytes<float>;
        sums.fill([&](int /*row*/, int vector) HWY_ATTR {
          return hn::MulAdd(factor, steps.at[0][vector], sums.at[0][vector]);
        });
      });
    }
    totals.fill([&](int /*row*/, int vector) HWY_ATTR {
      return hn::MulAdd(sums.at[0][vector], scale_of(panel, block, vector), totals.at[0][vector]);
    });
  }
  totals.store({to});
}

// The bits of a NaN are the largest, so it reaches the scale.
HWY_INLINE RoundedBlock round_block(const std::byte* from, std::int64_t count, std::byte* to) {
  Ints largest = splat_int(0);
  for_each_vector(count, [&](std::int64_t at, const auto& lanes) HWY_ATTR {
    largest = hn::Max(largest, bits_of(hn::Abs(lanes.load(from + at * kBytes<float>))));
  });
  const Floats scale = hn::Div(from_bits(hn::MaxOfLanes(kInts, largest)), splat(kLargestByte));
  Ints sum = splat_int(0);
  for_each_vector(count, [&](std::int64_t at, const auto& lanes) HWY_ATTR {
    const Ints nearest = hn::NearestInt(hn::Div(lanes.load(from + at * kBytes<float>), scale));
    const Ints codes = hn::Min(hn::Max(nearest, splat_int(-kLargestByte)), splat_int(kLargestByte));
    sum = hn::Add(sum, codes);
    lanes.store(hn::DemoteTo(Tag<std::int8_t>(), codes), to + at);
  });
  return {hn::GetLane(scale), static_cast<float>(hn::GetLane(hn::SumOfLanes(kInts, sum)))};
}

/// Deals the bytes out to `kFields` runs of `length`.
template <int kFields, class Group>
HWY_FLATTEN void deal(const std::byte* from, std::int64_t length, std::byte* to) {
  // A loop of a fixed length becomes vector instructions.
  constexpr std::int64_t kStretch = 64;
  for (int field = 0; field < kFields; ++field, to += length) {
    const auto pick = [&](std::int64_t at) {
      return static_cast<std::byte>(element<Group>(from, at) >> (8 * field));
    };
    std::int64_t at = 0;
    for (; at + kStretch <= length; at += kStretch) {
      std::byte picked[kStretch];
      for (std::int64_t index = 0; index < kStretch; ++index) picked[index] = pick(at + index);
      std::memcpy(to + at, picked, kStretch);
    }
    for (; at < length; ++at) to[at] = pick(at);
  }
}

#if HWY_ARCH_X86_64 && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2)

constexpr int kRoundedRows = 4;

// The sum of a (b - z) is that of a b, less z times that of a.
template <class Terms, int kRows>
HWY_FLATTEN void multiply_bytes(const RoundedRows& left, const CodePanel& panel, MutableBlock to) {
  const std::int64_t block_bytes = panel.block_words * kWordBytes;
  const Ints mask = splat_int(static_cast<std::int32_t>(0x01010101U * ((1U << panel.bits) - 1)));
  PanelRows<kRows> totals;  // NOLINT(*-member-init)
  totals.clear();
  for (std::int64_t block = 0; block < panel.blocks; ++block) {
    PanelRows<kRows, std::int32_t> sums;  // NOLINT(*-member-init)
    sums.clear();
    const std::byte* run = left.codes.data + block * block_bytes;
    for (int shift = 0; shift < 8; shift += panel.bits, run += panel.blocks * block_bytes) {
      const std::byte* words = panel.words + block * panel.block_words * kPitch;
      const Ints shifts = splat_int(shift);
      for (const std::byte* terms = run; terms != run + block_bytes; terms += kWordBytes) {
        if (shift == 0) prefetch_ahead(words);
        PanelRows<1, std::int32_t> codes;  // NOLINT(*-member-init)
        codes.fill([&](int /*row*/, int vector) HWY_ATTR {
          const auto word = Whole().load<std::uint32_t>(words + vector * kVectorBytes);
          return hn::And(hn::BitCast(kInts, word >> hn::BitCast(Tag<std::uint32_t>(), shifts)),
                         mask);
        });
        sums.fill([&](int row, int vector) HWY_ATTR {
          const Ints factors = splat_int(element<std::int32_t>(terms + row * left.codes.pitch));
          return Terms::add(codes.at[0][vector], factors, sums.at[row][vector]);
        });
        words += kPitch;
      }
    }
    prefetch_ahead(panel.scales + block * kPitch);
    const PanelRows<1> zeros = zero_points_of(panel, block);
    totals.fill([&](int row, int vector) HWY_ATTR {
      const auto& rounded = reinterpret_cast<const RoundedBlock*>(left.blocks.row(row))[block];
      const Floats sum = hn::NegMulAdd(zeros.at[0][vector], splat(rounded.sum_of_codes),
                                       hn::ConvertTo(kFloats, sums.at[row][vector]));
      return hn::MulAdd(hn::Mul(sum, splat(rounded.scale)), scale_of(panel, block, vector),
                        totals.at[row][vector]);
    });
  }
  totals.store(to);
}

template <class Terms>
void multiply_bytes(const RoundedRows& left, std::int64_t rows, const CodePanel& panel,
                    MutableBlock to) {
  static constexpr std::array kTiles = {multiply_bytes<Terms, 1>, multiply_bytes<Terms, 2>,
                                        multiply_bytes<Terms, 3>, multiply_bytes<Terms, 4>};
  static_assert(kTiles.size() == kRoundedRows);
  for (std::int64_t row = 0, height = 0; row < rows; row += height) {
    height = even_piece(rows - row, kRoundedRows);
    kTiles[height - 1](left.from(row), panel, to.from(row));
  }
}

}  // namespace

bool takes_rounded(int bits) { return bits < 8 || !quads_saturate(); }

void multiply_rounded(const RoundedRows& left, std::int64_t rows, const CodePanel& panel,
                      MutableBlock to) {
  quads_saturate() ? multiply_bytes<QuadTerms>(left, rows, panel, to)
                   : multiply_bytes<VnniTerms>(left, rows, panel, to);
}

#else

}  // namespace

bool takes_rounded(int /*bits*/) { return false; }

void multiply_rounded(const RoundedRows& /*left*/, std::int64_t /*rows*/,
                      const CodePanel& /*panel*/, MutableBlock /*to*/) {
  HWY_ABORT("this target has no products of bytes");
}

#endif

void dequantize(const CodePanel& panel, std::int64_t first, std::int64_t count, std::byte* to) {
  if (panel.codebook) return dequantize_words<4, true>(panel, first, first + count, to);
  if (panel.bits == 2) return dequantize_words<2>(panel, first, first + count, to);
  if (panel.bits == 4) return dequantize_words<4>(panel, first, first + count, to);
  dequantize_words<8>(panel, first, first + count, to);
}

void multiply_one(const std::byte* row, const CodePanel& panel, std::byte* to) {
  if (panel.codebook) return multiply_floats<4, true>(row, panel, to);
  if (panel.bits == 2) return multiply_floats<2>(row, panel, to);
  if (panel.bits == 4) return multiply_floats<4>(row, panel, to);
  multiply_floats<8>(row, panel, to);
}

void round_one(const std::byte* row, const CodePanel& panel, const RoundedRows& to,
               std::byte* spare) {
  const std::int64_t size = panel.block_words * kWordBits / panel.bits;
  std::byte* codes = panel.bits == 8 ? to.codes.data : spare;
  for (std::int64_t block = 0; block < panel.blocks; ++block) {
    set_element(to.blocks.data, block,
                round_block(row + block * size * kBytes<float>, size, codes + block * size));
  }
  const std::int64_t length = panel.blocks * panel.block_words * kWordBytes;
  if (panel.bits == 4) deal<2, std::uint16_t>(spare, length, to.codes.data);
  if (panel.bits == 2) deal<4, std::uint32_t>(spare, length, to.codes.data);
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(dequantize);
HWY_EXPORT(multiply_one);
HWY_EXPORT(takes_rounded);
HWY_EXPORT(round_one);
HWY_EXPORT(multiply_rounded);

void dequantize_panel(const CodePanel& panel, std::int64_t first, std::int64_t count,
                      std::byte* to) {
  HWY_DYNAMIC_DISPATCH(dequantize)(panel, first, count, to);
}

void multiply_row_by_codes(const std::byte* row, const CodePanel& panel, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(multiply_one)(row, panel, to);
}

bool multiplies_rounded_rows(int bits) { return HWY_DYNAMIC_DISPATCH(takes_rounded)(bits); }

void round_row(const std::byte* row, const CodePanel& panel, const RoundedRows& to,
               std::byte* spare) {
  HWY_DYNAMIC_DISPATCH(round_one)(row, panel, to, spare);
}

void multiply_rounded_rows(const RoundedRows& rows, std::int64_t count, const CodePanel& panel,
                           MutableBlock to) {
  HWY_DYNAMIC_DISPATCH(multiply_rounded)(rows, count, panel, to);
}

}  // namespace roost::cpu::simd
#endif
