// What a call through libonnxruntime.so adds to roost::Session::run: c_api MODEL
// The model takes a float32 "x" of shape [1, 2], and gives "y". docs/performance.md has the
// command.
#include <onnxruntime_cxx_api.h>
#include <roost/roost.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

template <class Call>
double microseconds(const Call& call) {
  constexpr int kCalls = 1000;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; ++i) call();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
             .count() /
         kCalls;
}

int main(int, char** arguments) {
  float x[] = {1, 2};
  const std::int64_t shape[] = {1, 2};
  const char* input = "x";
  const char* output = "y";
  volatile std::byte seen;

  const roost::Session own(arguments[1], {.device = "cpu"});
  const roost::Feed feed = {{input, roost::wrap(x, roost::DType::float32, {1, 2}, own.device())}};

  const Ort::Env env;
  Ort::SessionOptions on_cpu;
  on_cpu.AppendExecutionProvider("CPU");
  Ort::Session session(env, arguments[1], on_cpu);
  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const Ort::Value value = Ort::Value::CreateTensor(host, x, 2, shape, 2);
  const Ort::RunOptions options;

  // In turns, so that a busy machine slows both.
  std::vector<double> direct, through;
  for (int round = 0; round < 101; ++round) {
    direct.push_back(microseconds([&] { seen = own.run(feed)[0].bytes()[0]; }));
    through.push_back(microseconds([&] {
      seen = *session.Run(options, &input, &value, 1, &output, 1)[0].GetTensorData<std::byte>();
    }));
  }
  std::ranges::sort(direct);
  std::ranges::sort(through);
  std::printf("%s\nSession::run %.2f us, Run %.2f us\n", Ort::GetBuildInfoString().c_str(),
              direct[50], through[50]);
}
