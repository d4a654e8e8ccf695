#pragma once

/// \file
/// Convolution: `sennit::Conv2d`.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/conv/conv2d.hpp>
#include <sennit/core.hpp>
//
#include <sennit/core/restore_macros.inl>
