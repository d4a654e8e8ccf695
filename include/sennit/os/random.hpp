#pragma once

// Random bits for tokens and nonces.

#include <sennit/os/posix/random.hpp>
#include <sennit/os/windows/random.hpp>
