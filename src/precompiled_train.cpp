// The gradients and training's kernels, compiled once for sennit::precompiled.

#include <sennit/train/cpu_device.hpp>
#include <sennit/train/rewriter.hpp>
