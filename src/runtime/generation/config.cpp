#include "runtime/generation/config.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "tensor/fail.h"

namespace roost::generation {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kGenaiFile = "genai_config.json";
constexpr const char* kTransformersFile = "config.json";

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

// A key that is null counts as left out.
const Json& member(const Json& object, const std::string& key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

template <class T>
void read_key(const Json& object, const std::string& key, T& value) {
  const Json& given = member(object, key);
  try {
    if (!given.is_null()) given.get_to(value);
  } catch (const Json::exception&) {
    fail("\"{}\" has the wrong type: it is {}", key, given.type_name());
  }
}

template <class Read>
void read_file(const fs::path& path, const Read& read) try {
  std::ifstream stream(path);
  if (!stream) fail("it cannot be opened");
  const Json json = Json::parse(stream, nullptr, true, true);
  if (!json.is_object()) fail("it holds no JSON object");
  read(json);
} catch (const Json::exception& error) {
  fail("cannot read \"{}\": {}", path.string(), error.what());
} catch (const Error& error) {
  fail("cannot read \"{}\": {}", path.string(), error.what());
}

void read_stop_tokens(const Json& object, Config& config) {
  if (!member(object, "eos_token_id").is_number()) {
    return read_key(object, "eos_token_id", config.stop_tokens);
  }
  config.stop_tokens = {0};
  read_key(object, "eos_token_id", config.stop_tokens.front());
}

void read_search(const Json& search, Config& config) {
  read_key(search, "do_sample", config.samples);
  read_key(search, "temperature", config.temperature);
  read_key(search, "top_k", config.top_k);
  read_key(search, "top_p", config.top_p);
  read_key(search, "repetition_penalty", config.repetition_penalty);
  if (config.top_p == 0) config.top_p = 1;  // onnxruntime-genai's way to turn it off.
}

// The names of pasts are patterns, such as "past_key_values.%d.key".
void read_names(const Json& inputs, const Json& outputs, Config& config) {
  read_key(inputs, "input_ids", config.input_ids);
  read_key(inputs, "attention_mask", config.attention_mask);
  read_key(inputs, "position_ids", config.position_ids);
  read_key(outputs, "logits", config.logits);
  for (const std::string kind : {"key", "value"}) {
    std::string past = "past_key_values";
    std::string present = "present";
    read_key(inputs, "past_" + kind + "_names", past);
    read_key(outputs, "present_" + kind + "_names", present);
    config.renamings.emplace_back(past.substr(0, past.find('%')),
                                  present.substr(0, present.find('%')));
  }
}

void read_genai(const Json& json, Config& config) {
  const Json& model = member(json, "model");
  const Json& decoder = member(model, "decoder");
  std::string name = "model.onnx";
  read_key(decoder, "filename", name);
  const fs::path file = fs::path(name).lexically_normal();
  if (file.empty() || file.is_absolute() || *file.begin() == "..") {
    fail("the model's file \"{}\" is not inside the folder", name);
  }
  if (config.model_file.empty()) config.model_file = config.folder / file;
  read_names(member(decoder, "inputs"), member(decoder, "outputs"), config);
  read_key(model, "context_length", config.context_length);
  read_key(decoder, "num_key_value_heads", config.key_heads);
  read_key(decoder, "head_size", config.head_size);
  read_stop_tokens(model, config);
  read_search(member(json, "search"), config);
}

void read_transformers(const Json& json, Config& config) {
  const Json& text = json.contains("text_config") ? member(json, "text_config") : json;
  for (const char* key : {"seq_length", "max_seq_len", "n_positions", "max_position_embeddings"}) {
    read_key(text, key, config.context_length);
  }
  std::int64_t width = 0;
  for (const char* key : {"n_embd", "hidden_size"}) read_key(text, key, width);
  for (const char* key : {"n_head", "num_attention_heads"}) read_key(text, key, config.key_heads);
  if (config.key_heads > 0) config.head_size = width / config.key_heads;
  read_key(text, "head_dim", config.head_size);
  read_key(text, "num_key_value_heads", config.key_heads);
  read_stop_tokens(text, config);
  read_stop_tokens(json, config);
}

fs::path optimum_file(const fs::path& folder) {
  for (const char* name : {"model.onnx", "decoder_model_merged.onnx"}) {
    for (const fs::path& path : {folder / name, folder / "onnx" / name}) {
      if (is_file(path)) return path;
    }
  }
  fail("\"{}\" has no model.onnx: give the path of the ONNX file", folder.string());
}

}  // namespace

Config read_config(const fs::path& path) {
  const auto is_configured = [](const fs::path& folder) {
    return is_file(folder / kGenaiFile) || is_file(folder / kTransformersFile);
  };
  Config config{.folder = path};
  if (is_file(path)) {
    config.model_file = path;
    config.folder = fs::absolute(path).lexically_normal().parent_path();
    if (!is_configured(config.folder)) config.folder = config.folder.parent_path();
  }
  if (!is_configured(config.folder)) {
    fail("\"{}\" is not a language model: there is no {} or {}", path.string(), kGenaiFile,
         kTransformersFile);
  }
  if (is_file(config.folder / kGenaiFile)) {
    read_file(config.folder / kGenaiFile, [&](const Json& json) { read_genai(json, config); });
  } else {
    read_file(config.folder / kTransformersFile,
              [&](const Json& json) { read_transformers(json, config); });
    if (const fs::path file = config.folder / "generation_config.json"; is_file(file)) {
      read_file(file, [&](const Json& json) {
        read_stop_tokens(json, config);
        read_search(json, config);
      });
    }
    if (config.model_file.empty()) config.model_file = optimum_file(config.folder);
  }
  if (config.context_length < 2) {
    fail("the configuration in \"{}\" has no context_length or max_position_embeddings above 1",
         config.folder.string());
  }
  return config;
}

}  // namespace roost::generation
