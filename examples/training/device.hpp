#pragma once

// Each example is linked twice: with device.cpp as it is, and as NAME_cuda with TRAIN_ON_CUDA. So
// only the second has to load cuBLAS.

#include "training/program.hpp"

namespace training {

/// For `--device cuda`, the first hands over to the second.
void go_to_device(const Settings& settings, char** argv);

}  // namespace training
