#pragma once

// Replaces the contents of a file in one step.

#include <sennit/os/posix/draft_file.hpp>
#include <sennit/os/windows/draft_file.hpp>
