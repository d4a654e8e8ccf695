#pragma once

/// \file
/// Layers on 8-bit tensors: `sennit::Conv2d<u8>` and `sennit::Dense<u8>`.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/core.hpp>
#include <sennit/narrow/layers.hpp>
//
#include <sennit/core/restore_macros.inl>
