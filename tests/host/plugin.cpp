// A plug-in that makes a pool, runs a layer and returns one of its outputs.

#include <vector>

#include <sennit/conv.hpp>

extern "C" [[gnu::visibility("default")]] float run_in_plugin() {
  const sennit::Conv2dShape shape{.height = 32, .width = 32, .channels = 16, .filters = 16};
  const std::vector<float> ones(std::size_t{32} * 32 * 16, 1);
  std::vector<float> output(ones.size());
  // It lives until the plug-in is unloaded, as a plug-in's state would.
  static sennit::Context context{sennit::ThreadPool{3}};
  sennit::Conv2d<float>{shape, std::span{ones}.first(256)}.run(context, ones, output);
  return output.back();
}
