#pragma once

// Pages of memory, straight from the system.

#include <sennit/os/posix/memory.hpp>
#include <sennit/os/windows/memory.hpp>
