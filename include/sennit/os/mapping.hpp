#pragma once

// Files that are mapped into memory.

#include <sennit/os/posix/mapping.hpp>
#include <sennit/os/windows/mapping.hpp>
