#include "capi/table.h"

#include <algorithm>
#include <array>
#include <string>

namespace roost::capi {
namespace {

/// More than any table has, so that the newest functions fail as the known ones do.
constexpr std::size_t kRoom = 512;

template <Name name>
std::array<Function, kRoom> all_missing() {
  std::array<Function, kRoom> slots = {};
  slots.fill(reinterpret_cast<Function>(&Missing::call<name>));
  return slots;
}

}  // namespace

const Function* table() {
  static const std::array slots = [] {
    const Function known[] = {
#define SLOT(name, ...) reinterpret_cast<Function>(&__VA_ARGS__::call<#name>),
#include "capi/slots.def"
#undef SLOT
    };
    static_assert(std::size(known) <= kRoom);
    std::array all = all_missing<"a function that onnxruntime added after 1.30">();
    std::ranges::copy(known, all.begin());
    return all;
  }();
  return slots.data();
}

const Function* missing_table() {
  static const std::array slots =
      all_missing<"a function of the compile, model editor, provider or interop API">();
  return slots.data();
}

const char* build_info() {
  static const std::string& text = *new std::string(
      fmt::format("Roost {}, with the C API of onnxruntime {}", ROOST_VERSION, kVersion));
  return text.c_str();
}

}  // namespace roost::capi
