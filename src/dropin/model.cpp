#include "dropin/model.h"

#include "runtime/session_state.h"

namespace roost::dropin {

Metadata metadata(const Session& session) { return session.state().model().metadata(); }

const std::vector<ValueInfo>& overridable_inputs(const Session& session) {
  return session.state().model().overridable_inputs();
}

}  // namespace roost::dropin
