#pragma once

namespace roost {

/// `roost exec` warns of a program that ends without having opened a model. This tells it that one
/// was opened. It does nothing in a process that `roost exec` did not start.
void tell_exec_watcher() noexcept;

}  // namespace roost
