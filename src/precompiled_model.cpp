// The importers and the planner of models, with its operators and their kernels, compiled once for
// sennit::precompiled.

#define SENNIT_PRECOMPILING_IMPORTERS
#define SENNIT_PRECOMPILING_PLANNER
#include <sennit/exec/planner.hpp>
#include <sennit/import/importers.hpp>
