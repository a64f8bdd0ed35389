// The one boundary between C and C++. Each kind of slot here has a function `call`, which goes into
// the table, and through which no exception passes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "capi/status.h"

namespace roost::capi {

/// A slot's name, as a template argument.
template <std::size_t size>
struct Name {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Name(const char (&literal)[size]) { std::copy_n(literal, size, text); }
  char text[size] = {};
};

/// How C passes a parameter. References and string views come as pointers that must not be null.
template <class Parameter>
struct Passed {
  using Type = Parameter;
  static bool is_missing(Type /*given*/) { return false; }
  static Parameter convert(Type given) { return given; }
};
template <class Object>
struct Passed<Object&> {
  using Type = Object*;
  static bool is_missing(Type given) { return given == nullptr; }
  static Object& convert(Type given) { return *given; }
};
template <>
struct Passed<std::string_view> : Passed<const char&> {
  static std::string_view convert(Type given) { return given; }
};

// How C gets a result. It owns what came in a unique_ptr, and borrows what came by reference.
template <class Handle>
Handle* to_c(std::unique_ptr<Handle> owned) {
  return owned.release();
}
inline const char* to_c(const std::string& borrowed) { return borrowed.c_str(); }
const char* to_c(std::string&& would_dangle) = delete;
inline int to_c(bool flag) { return flag ? 1 : 0; }
template <class Scalar>
std::enable_if_t<std::is_scalar_v<Scalar>, Scalar> to_c(Scalar value) {
  return value;
}

// A function, a method or a field, as the plain function that std::invoke makes of it.
template <class Result, class... Parameters>
auto plain(Result (*)(Parameters...)) -> Result (*)(Parameters...);
template <class Result, class Handle, class... Parameters>
auto plain(Result (Handle::*)(Parameters...)) -> Result (*)(Handle&, Parameters...);
template <class Result, class Handle, class... Parameters>
auto plain(Result (Handle::*)(Parameters...) const) -> Result (*)(const Handle&, Parameters...);
template <class Field, class Handle, class = std::enable_if_t<std::is_object_v<Field>>>
auto plain(Field Handle::*) -> const Field& (*)(const Handle&);

inline void check_given(std::initializer_list<bool> are_missing) {
  const auto* first = std::find(are_missing.begin(), are_missing.end(), true);
  if (first == are_missing.end()) return;
  refuse_argument("argument {} is a null pointer", first - are_missing.begin() + 1);
}

/// Returns a status. The function's result, if it has one, is written through a last argument.
template <auto function, class Signature = decltype(plain(function))>
struct Checked;

template <auto function, class... Parameters>
struct Checked<function, void (*)(Parameters...)> {
  template <Name name>
  static Status* call(typename Passed<Parameters>::Type... given) noexcept try {
    check_given({Passed<Parameters>::is_missing(given)...});
    std::invoke(function, Passed<Parameters>::convert(given)...);
    return nullptr;
  } catch (...) {
    return current_status(name.text);
  }
};

template <auto function, class Result, class... Parameters>
struct Checked<function, Result (*)(Parameters...)> {
  template <Name name>
  static Status* call(typename Passed<Parameters>::Type... given,
                      decltype(to_c(std::declval<Result>()))* result) noexcept try {
    check_given({Passed<Parameters>::is_missing(given)..., result == nullptr});
    *result = to_c(std::invoke(function, Passed<Parameters>::convert(given)...));
    return nullptr;
  } catch (...) {
    return current_status(name.text);
  }
};

/// Returns the function's own result. It has no way to report an error, and then gives zero.
template <auto function, class Signature = decltype(plain(function))>
struct Direct;

template <auto function, class Result, class... Parameters>
struct Direct<function, Result (*)(Parameters...)> {
  using Returned = std::remove_cvref_t<Result>;

  template <Name>
  static Returned call(typename Passed<Parameters>::Type... given) noexcept try {
    check_given({Passed<Parameters>::is_missing(given)...});
    return std::invoke(function, Passed<Parameters>::convert(given)...);
  } catch (...) {
    return Returned();
  }
};

template <class Handle>
struct Release {
  template <Name>
  static void call(Handle* handle) noexcept {
    delete handle;
  }
};

// These three read no arguments, which in C the caller cleans up, so they fit any slot.

/// Succeeds, and does nothing: it only tunes onnxruntime.
struct Unused {
  template <Name>
  static Status* call() noexcept {
    return nullptr;
  }
};

/// Fails with ORT_NOT_IMPLEMENTED and its name.
struct Missing {
  template <Name name>
  static Status* call() noexcept {
    return not_implemented(name.text);
  }
};

/// Returns no status, and has nothing to do or to give. Most take a handle that cannot be had.
struct Zero {
  template <Name>
  static std::size_t call() noexcept {
    return 0;
  }
};

}  // namespace roost::capi
