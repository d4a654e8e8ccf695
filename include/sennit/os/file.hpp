#pragma once

// Open files, and their paths.

#include <sennit/os/posix/file.hpp>
#include <sennit/os/windows/file.hpp>
