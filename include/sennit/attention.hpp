#pragma once

/// \file
/// Scaled dot-product attention, forward and backward: `sennit::Attention`.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/core.hpp>
#include <sennit/math/attention_layer.hpp>
//
#include <sennit/core/restore_macros.inl>
