// The importers, the operators, the planner and the executors, compiled once for
// sennit::precompiled.

#include <sennit/formats/importers.hpp>
#include <sennit/math/kernels.hpp>
#include <sennit/ops/all.hpp>
#include <sennit/plan/passes.hpp>
#include <sennit/run/engine_calls.hpp>
#include <sennit/run/session_engine.hpp>
