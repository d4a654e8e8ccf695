#pragma once

/// \file
/// What every layer needs: contexts, teams, views, arrays, number types and errors.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/core/array.hpp>
#include <sennit/core/context.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/half.hpp>
#include <sennit/core/openmp.hpp>
#include <sennit/core/seconds.hpp>
#include <sennit/core/team.hpp>
#include <sennit/core/tensor.hpp>
#include <sennit/core/thread_pool.hpp>
#include <sennit/core/version.hpp>
#include <sennit/core/view.hpp>
#include <sennit/simd/isa.hpp>
//
#include <sennit/core/restore_macros.inl>
