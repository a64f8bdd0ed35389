#include "support.h"
#include "tensor/tensor_state.h"

namespace roost::test {
namespace {

TEST(Heap, WhatTheSystemRefusesIsAnError) {
#ifdef __has_feature
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  GTEST_SKIP() << "a sanitizer ends the process where operator new would throw";
#endif
#endif
  const Tensor word = string_tensor({"word"}, {1});
  const Tensor countless = strided_view(word, {std::int64_t{1} << 50}, {0}, 0);
  EXPECT_THAT(error_of([&] { countless.strings(); }), HasSubstr("out of host memory"));
}

}  // namespace
}  // namespace roost::test
