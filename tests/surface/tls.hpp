#pragma once

#include <sennit/distributed/tls.hpp>

#include "surface/pin.hpp"

namespace surface {

inline void encryption() { are<sennit::Encryption>(sennit::tls()); }

}  // namespace surface
