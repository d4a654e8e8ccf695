#pragma once

/// \file
/// Fully connected layers: `sennit::Dense`.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/core.hpp>
#include <sennit/gemm/dense.hpp>
//
#include <sennit/core/restore_macros.inl>
