#pragma once

// HMAC-SHA-256 from the system's own library.

#include <sennit/os/posix/hmac.hpp>
#include <sennit/os/windows/hmac.hpp>
