#pragma once

// The build reads the package's version from these three lines.
#define SENNIT_VERSION_MAJOR 0
#define SENNIT_VERSION_MINOR 2
#define SENNIT_VERSION_PATCH 0
