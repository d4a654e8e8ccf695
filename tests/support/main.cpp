// Catch2 v2 has no main of its own to link.

#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
