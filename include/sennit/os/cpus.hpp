#pragma once

// What the system tells of this process and of the CPUs that it may run on.

#include <sennit/os/posix/cpus.hpp>
#include <sennit/os/windows/cpus.hpp>
