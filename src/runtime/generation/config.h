// What genai_config.json, or transformers' config.json, says about a model.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "roost/language_model.h"

namespace roost::generation {

/// The defaults are onnxruntime-genai's.
struct Config {
  std::filesystem::path folder;
  std::filesystem::path model_file;

  std::string input_ids = "input_ids";
  std::string attention_mask = "attention_mask";
  std::string position_ids = "position_ids";
  std::string logits = "logits";
  /// What the names of the pasts start with, and then those of their presents.
  std::vector<std::pair<std::string, std::string>> renamings = {{"past_key_values", "present"},
                                                                {"past", "present"}};

  std::int64_t context_length = 0;
  /// For a model that does not declare them; 0 if they are unknown.
  std::int64_t key_heads = 0;
  std::int64_t head_size = 0;

  std::vector<Token> stop_tokens;
  bool samples = false;
  double temperature = 1;
  std::int64_t top_k = 50;
  double top_p = 1;
  double repetition_penalty = 1;
};

/// The path is as for LanguageModel.
Config read_config(const std::filesystem::path& path);

}  // namespace roost::generation
