#pragma once

// Catches Ctrl-C.

#include <sennit/os/posix/interrupts.hpp>
#include <sennit/os/windows/interrupts.hpp>
