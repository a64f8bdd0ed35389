#include "dropin/model.h"

#include "runtime/session_state.h"

namespace roost::dropin {

Metadata metadata(const Session& session) { return session.state().model().metadata(); }

const std::vector<ValueInfo>& overridable_inputs(const Session& session) {
  return session.state().model().overridable_inputs();
}

Session with_any_shape_for_scalars(const Session& session) {
  const Session::State& state = session.state();
  return Session(std::make_shared<Session::State>(state.model(), state.device(), state.options(),
                                                  ScalarInputs::any_shape));
}

}  // namespace roost::dropin
