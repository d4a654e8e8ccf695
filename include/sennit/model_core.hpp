#pragma once

/// \file
/// `sennit::Model` without its operators and formats, for a program that chooses its own and
/// compiles only those. `run_model --emit-operators` writes the rest of the choice.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/core.hpp>
#include <sennit/graph/dot.hpp>
#include <sennit/run/model.hpp>
#include <sennit/run/session.hpp>
#ifndef SENNIT_PRECOMPILED
#include <sennit/math/kernels.hpp>
#include <sennit/plan/passes.hpp>
#include <sennit/run/engine_calls.hpp>
#include <sennit/run/session_engine.hpp>
#endif
//
#include <sennit/core/restore_macros.inl>
