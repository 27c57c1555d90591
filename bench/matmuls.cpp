// Times a layer's three float32 matmuls in kerf, oneDNN and MKL, in turn, and prints a Markdown table.

#include <dlfcn.h>
#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.h>

#include <functional>

#include "core/median.h"
#include "core/random.h"
#include "core/stopwatch.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/matmul/bfloat16_matmuls.h"

// MKL 2024 takes its best kernels only if the answer to this is yes. Later releases do not ask.
extern "C" int mkl_serv_intel_cpu_true() {
  return 1;
}

namespace kerf {
namespace {

using cpu::Form;
using Multiply = std::function<void(const cpu::Matmul&)>;

void by_onednn(const cpu::Matmul& matmul) {
  const auto letter = [](Form form) { return form == Form::plain ? 'N' : 'T'; };
  const auto& [a_form, a, b_form, b, c, accumulates, leaves, units] = matmul;
  ensure(dnnl_sgemm(letter(a_form), letter(b_form), c.rows, c.cols, matmul.depth(), 1, a.row(0), a.stride,
                    b.row(0), b.stride, accumulates ? 1 : 0, c.row(0), c.stride) == dnnl_success,
         "oneDNN failed");
}

Multiply load_mkl(const char* path) {
  using Sgemm = void (*)(int, int, int, int64_t, int64_t, int64_t, float, const float*, int64_t, const float*,
                         int64_t, float, float*, int64_t);
  ::setenv("MKL_THREADING_LAYER", "GNU", 1);  // the same threads as the others
  void* library = ::dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  const auto sgemm =
      reinterpret_cast<Sgemm>(library == nullptr ? nullptr : ::dlsym(library, "cblas_sgemm_64"));
  if (sgemm == nullptr) throw InputError("{}", ::dlerror());
  return [sgemm](const cpu::Matmul& matmul) {
    constexpr int kRowMajor = 101;
    const auto code = [](Form form) { return form == Form::plain ? 111 : 112; };
    const auto& [a_form, a, b_form, b, c, accumulates, leaves, units] = matmul;
    sgemm(kRowMajor, code(a_form), code(b_form), c.rows, c.cols, matmul.depth(), 1, a.row(0), a.stride,
          b.row(0), b.stride, accumulates ? 1 : 0, c.row(0), c.stride);
  };
}

// kerf's GFLOP/s, and then its speed over each other's. The first rounds let it settle its blocking.
std::string cell_for(const cpu::Matmul& matmul, const std::vector<Multiply>& sides) {
  for (int call = 0; call < 77; ++call) sides.front()(matmul);
  std::vector<std::vector<double>> figures(sides.size());
  for (size_t round = 0; round < 15; ++round) {
    std::vector<double> seconds(sides.size());
    for (size_t turn = 0; turn < sides.size(); ++turn) {
      const size_t side = (round + turn) % sides.size();
      const Stopwatch stopwatch;
      sides[side](matmul);
      seconds[side] = stopwatch.seconds();
    }
    figures[0].push_back(2e-9 * static_cast<double>(matmul.c.size() * matmul.depth()) / seconds[0]);
    for (size_t side = 1; side < sides.size(); ++side) figures[side].push_back(seconds[side] / seconds[0]);
  }
  std::string cell = fmt::format("{:.0f}", median_of(figures[0]));
  for (size_t side = 1; side < sides.size(); ++side)
    cell += fmt::format(" / {:.2f}", median_of(figures[side]));
  return cell;
}

void print_table(int threads, const char* mkl) {
  const std::unique_ptr<Device> device = make_cpu_device(threads);
  const DeviceMemory workspace =
      device->allocate(threads * cpu::kMatmulThreadFloats * size_of(DType::float32));
  cpu::BlockingSearches searches;
  const Frame frame(0);
  cpu::Bfloat16Matmuls in_bfloat16(threads);
  const cpu::Call call{frame, reinterpret_cast<float*>(workspace.get()), in_bfloat16, searches, threads};
  std::vector<Multiply> sides{[&](const cpu::Matmul& matmul) { cpu::run(matmul, call); }, by_onednn};
  if (mkl != nullptr) sides.push_back(load_mkl(mkl));
  fmt::print("kerf's GFLOP/s / its speed over oneDNN's{}\n\n", mkl != nullptr ? " / over MKL's" : "");
  fmt::print(
      "| Tokens, inputs, outputs | Forward | Input gradient | Weight gradient |\n| --- | --- | --- | --- "
      "|\n");
  for (const auto& [tokens, inputs, outputs] : {std::array{1024, 128, 128},
                                                {1024, 128, 768},
                                                {512, 512, 2816},
                                                {512, 1408, 512},
                                                {4096, 256, 768},
                                                {1024, 768, 3072},
                                                {256, 384, 32000}}) {
    std::vector<DeviceMemory> memory;
    const auto random = [&](int64_t rows, int64_t cols) {
      const Tensor matrix = Tensor::dense(memory.emplace_back(device->allocate(4 * rows * cols)).get(),
                                          DType::float32, rows, cols);
      Random(0, "matmuls").fill_normal(0, std::span(matrix.row(0), matrix.size()));
      return matrix;
    };
    const Tensor x = random(tokens, inputs), weight = random(outputs, inputs), y = random(tokens, outputs);
    fmt::print("| {}, {}, {} | {} | {} | {} |\n", tokens, inputs, outputs,
               cell_for({Form::plain, x, Form::transposed, weight, random(tokens, outputs)}, sides),
               cell_for({Form::plain, y, Form::plain, weight, random(tokens, inputs)}, sides),
               cell_for({Form::transposed, y, Form::plain, x, random(outputs, inputs), true}, sides));
  }
}

}  // namespace
}  // namespace kerf

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw kerf::InputError("usage: kerf_bench_matmuls THREADS [PATH/libmkl_rt.so]");
  kerf::print_table(std::max(1, std::stoi(argv[1])), argc == 3 ? argv[2] : nullptr);
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return kerf::exit_status(failure);
}
