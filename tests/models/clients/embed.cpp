// An ordinary program on onnxruntime's C++ API, which knows nothing of Roost: embed MODEL Cpu|Cuda
// It prints the library's build info, then a line for each of the model's ports and each result.
#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdio>
#include <future>
#include <string>
#include <vector>

namespace {

constexpr int kThreads = 16;
constexpr std::array kInputs = {"input_ids", "attention_mask", "token_type_ids"};
constexpr const char* kOutput = "last_hidden_state";

using Floats = std::vector<float>;

std::vector<Ort::Value> sentence(std::int64_t length) {
  const std::array<std::int64_t, 2> shape = {1, length};
  const Ort::AllocatorWithDefaultOptions allocator;
  std::vector<Ort::Value> feed;
  for (const std::int64_t first : {2000, 1, 0}) {
    feed.push_back(Ort::Value::CreateTensor<std::int64_t>(allocator, shape.data(), shape.size()));
    auto* elements = feed.back().GetTensorMutableData<std::int64_t>();
    for (int i = 0; i < length; ++i) elements[i] = first > 1 ? first + 7 * i : first;
  }
  return feed;
}

Floats floats_of(const Ort::Value& value) {
  const float* first = value.GetTensorData<float>();
  return {first, first + value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

Floats run(Ort::Session& session, int length) {
  const std::vector<Ort::Value> feed = sentence(length);
  return floats_of(session.Run({}, kInputs.data(), feed.data(), feed.size(), &kOutput, 1).at(0));
}

Floats run_async(Ort::Session& session, int length) {
  const std::vector<Ort::Value> feed = sentence(length);
  const Ort::RunOptions options;
  Ort::Value output(nullptr);
  static std::promise<void> done;  // The callback may still be inside it when this returns.
  const auto callback = [](void*, OrtValue**, std::size_t, OrtStatusPtr status) {
    Ort::ThrowOnError(status);
    done.set_value();
  };
  session.RunAsync(options, kInputs.data(), feed.data(), feed.size(), &kOutput, &output, 1,
                   callback, nullptr);
  done.get_future().wait();
  return floats_of(output);
}

/// The output is bound to memory of that name, and the inputs too if it is a GPU's.
Floats run_bound(const Ort::Env& env, Ort::Session& session, int length,
                 const std::string& memory) {
  const Ort::MemoryInfo place(memory.c_str(), OrtArenaAllocator, 0, OrtMemTypeDefault);
  Ort::Allocator allocator(session, place);
  const auto copy = [&](const Ort::Value& value, OrtAllocator* to) {
    const auto info = value.GetTensorTypeAndShapeInfo();
    const std::vector<std::int64_t> shape = info.GetShape();
    Ort::Value made =
        Ort::Value::CreateTensor(to, shape.data(), shape.size(), info.GetElementType());
    const OrtValue* source = value;
    OrtValue* destination = made;
    Ort::ThrowOnError(Ort::GetApi().CopyTensors(env, &source, &destination, nullptr, 1));
    return made;
  };
  std::vector<Ort::Value> feed = sentence(length);
  Ort::IoBinding binding(session);
  for (std::size_t i = 0; i < feed.size(); ++i) {
    if (memory != "Cpu") feed[i] = copy(feed[i], allocator);
    binding.BindInput(kInputs[i], feed[i]);
  }
  binding.BindOutput(kOutput, place);
  session.Run({}, binding);
  std::printf("bound %s\n", binding.GetOutputNames().at(0).c_str());
  const std::vector<Ort::Value> outputs = binding.GetOutputValues();
  if (memory == "Cpu") return floats_of(outputs.at(0));
  return floats_of(copy(outputs.at(0), Ort::AllocatorWithDefaultOptions()));
}

void describe(const Ort::Session& session) {
  const Ort::AllocatorWithDefaultOptions allocator;
  for (std::size_t i = 0; i < session.GetInputCount(); ++i) {
    const Ort::TypeInfo type = session.GetInputTypeInfo(i);
    const auto info = type.GetTensorTypeAndShapeInfo();
    std::printf("input %s %d", session.GetInputNameAllocated(i, allocator).get(),
                info.GetElementType());
    for (const char* axis : info.GetSymbolicDimensions()) std::printf(" %s", axis);
    std::puts("");
  }
  std::printf("producer %s\n",
              session.GetModelMetadata().GetProducerNameAllocated(allocator).get());
}

}  // namespace

int main(int, char** arguments) {
  std::puts(Ort::GetBuildInfoString().c_str());
  const std::string memory = arguments[2];
  const Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "embed");
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).AddConfigEntry("session.intra_op.allow_spinning", "0");
  if (memory == "Cuda") options.AppendExecutionProvider_CUDA({});
  Ort::Session session(env, arguments[1], options);
  describe(session);

  std::vector<std::future<Floats>> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.push_back(std::async(std::launch::async, [&session, i] {
      for (int length = 2; length < 10; ++length) run(session, length);
      return run(session, 2 + i);
    }));
  }
  std::vector<Floats> results = {run_async(session, 5), run_bound(env, session, 6, memory)};
  for (std::future<Floats>& thread : threads) results.push_back(thread.get());

  try {
    const std::vector<Ort::Value> feed = sentence(3);
    const char* unknown = "unknown";
    session.Run({}, kInputs.data(), feed.data(), feed.size(), &unknown, 1);
  } catch (const Ort::Exception& error) {
    std::printf("error %d\n", error.GetOrtErrorCode());
  }
  for (const Floats& result : results) {
    std::printf("result");
    for (const float number : result) std::printf(" %.9g", number);
    std::puts("");
  }
}
