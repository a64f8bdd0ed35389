// What onnxruntime's session options mean on Roost, for the Python drop-in and the C library alike.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dropin/providers.h"
#include "onnx/reader/supplies.h"

namespace roost::dropin {

/// Those that have an effect. The others only tune onnxruntime.
struct Options {
  std::vector<Provider> providers;
  /// The session's configuration entries.
  Entries entries;
  int threads = 0;
  /// Off takes the count of the process's shared pool in place of `threads`.
  bool own_threads = true;
  int shared_threads = 0;
  bool deterministic = false;
  bool profiling = false;
  std::filesystem::path optimized_model;
};

struct Setup {
  SessionOptions session;
  Placement placement;
  /// For the user: what was asked for, and will not be so.
  std::vector<std::string> warnings;
  std::filesystem::path optimized_model;

  /// An input that is declared with no axes takes any shape.
  Session open(const std::filesystem::path& model, const onnx::Supplies& supplies) const;
  Session open(std::span<const std::byte> model, const onnx::Supplies& supplies) const;

  /// Callers go on to load `optimized_model`, if they name one, so it gets a copy of the model.
  /// Raises an Error if that file holds the session's external data.
  void save_model(const std::filesystem::path& model, const Session& opened) const;
  void save_model(std::span<const std::byte> model, const Session& opened) const;
};

/// Opens the device.
Setup set_up(const Options& options);

}  // namespace roost::dropin
