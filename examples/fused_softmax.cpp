// Builds a graph in C++, calls it at two sizes, and prints the CUDA that an H100 would run.
#include <braze/braze.h>

#include <iostream>
#include <numeric>
#include <vector>

int main() try {
  braze::Graph graph;
  const auto x = graph.input("x", braze::f32, {"N", "B"});
  const auto temperature = graph.scalar("temperature", braze::f32);
  graph.output("y", softmax(transpose(x, 0, 1) / temperature, -1));
  const auto fused = braze::compile(graph);

  // The device follows the tensors.
  const auto device = braze::cuda_status().available() ? braze::cuda_device() : braze::Device{};
  for (const int64_t n : {3, 5}) {
    std::vector<float> values(n * 2);
    std::iota(values.begin(), values.end(), 0.0F);
    const auto input = copy_to(braze::Tensor::borrow(values.data(), braze::f32, {n, 2}), device);
    const auto y = copy_to(fused({input}, {.scalars = {{"temperature", 2.0}}})[0], braze::Device{});

    std::cout << describe(y) << ", first row:";
    for (int64_t i = 0; i < n; ++i) std::cout << ' ' << static_cast<const float*>(y.data)[i];
    std::cout << '\n';
  }

  std::cout << fused.cuda_source({.sizes = {{"N", 1024}, {"B", 4096}}}, {"h100"});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
