#pragma once

// Stands in for the library's header of this name, and adds AMX to what the CPU has.

#define cpu_features real_cpu_features
#include_next <sennit/os/cpu_features.hpp>
#undef cpu_features

namespace sennit::detail::os {

inline CpuFeatures cpu_features() {
  CpuFeatures features = real_cpu_features();
  features.amx_bf16 = true;
  features.amx_int8 = true;
  return features;
}

}  // namespace sennit::detail::os
