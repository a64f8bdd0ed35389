#include "roost/cancel.h"

#include <utility>

#include "roost/error.h"

namespace roost {
namespace {

thread_local const CancelScope* innermost = nullptr;

}  // namespace

CancelScope::CancelScope(std::function<bool()> is_cancelled)
    : is_cancelled_(std::move(is_cancelled)), outer_(std::exchange(innermost, this)) {}

CancelScope::~CancelScope() { innermost = outer_; }

void CancelScope::check() {
  for (const CancelScope* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (scope->is_cancelled_ && scope->is_cancelled_()) throw Error("the run was cancelled");
  }
}

}  // namespace roost
