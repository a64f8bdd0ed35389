#include "roost/dtype.h"

#include <array>

namespace roost {
namespace {

enum class Kind : std::uint8_t { real, signed_integer, unsigned_integer, other };

struct Traits {
  std::string_view name;
  std::size_t size;
  Kind kind;
};

const Traits& traits_of(DType dtype) {
  // In the order of the enumerators.
  static constexpr std::array<Traits, 16> kTable = {{
      {"float32", 4, Kind::real},
      {"float64", 8, Kind::real},
      {"float16", 2, Kind::real},
      {"bfloat16", 2, Kind::real},
      {"float8_e4m3fn", 1, Kind::real},
      {"float8_e5m2", 1, Kind::real},
      {"int8", 1, Kind::signed_integer},
      {"int16", 2, Kind::signed_integer},
      {"int32", 4, Kind::signed_integer},
      {"int64", 8, Kind::signed_integer},
      {"uint8", 1, Kind::unsigned_integer},
      {"uint16", 2, Kind::unsigned_integer},
      {"uint32", 4, Kind::unsigned_integer},
      {"uint64", 8, Kind::unsigned_integer},
      {"bool", 1, Kind::other},
      {"string", sizeof(std::string_view), Kind::other},
  }};
  return kTable.at(static_cast<std::size_t>(dtype));
}

}  // namespace

std::size_t size_of(DType dtype) { return traits_of(dtype).size; }
std::string_view name_of(DType dtype) { return traits_of(dtype).name; }

bool is_float(DType dtype) { return traits_of(dtype).kind == Kind::real; }
bool is_signed_integer(DType dtype) { return traits_of(dtype).kind == Kind::signed_integer; }
bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || traits_of(dtype).kind == Kind::unsigned_integer;
}

}  // namespace roost
