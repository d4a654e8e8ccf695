#pragma once

/// \file
/// Trained networks on a GPU: `sennit::cuda::Model`. Link with `-lcublas`.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/cuda/core.cuh>
#include <sennit/cuda/exec/model.cuh>
#include <sennit/model.hpp>
//
#include <sennit/core/restore_macros.inl>
