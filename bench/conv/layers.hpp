#pragma once

#include <string>
#include <vector>

#include <sennit/conv.hpp>

namespace sennit::bench {

struct Layer {
  std::string suite;
  std::string name;
  Conv2dShape shape;
};

/// The suites "mec", "resnet50", "mobilenet_v2" and "other", at batch 1.
std::vector<Layer> standard_layers();

/// The suite "random": plausible layers that no network was asked about.
std::vector<Layer> random_layers(int count, unsigned seed);

/// Twice the multiply-adds of the definition, the padding's included.
double direct_flops(const Conv2dShape& shape);

}  // namespace sennit::bench
