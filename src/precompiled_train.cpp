// The gradients and training's kernels, compiled once for sennit::precompiled.

#define SENNIT_PRECOMPILING_TRAINING
#include <sennit/train/cpu_door.hpp>
