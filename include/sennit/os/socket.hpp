#pragma once

// TCP sockets that never block.

#include <sennit/os/posix/socket.hpp>
#include <sennit/os/windows/socket.hpp>
