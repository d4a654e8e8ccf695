#pragma once

/// \file
/// Tensors as other programs keep them: `.npy`, safetensors and WAV files, and the NCHW and OIHW
/// layouts.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/core.hpp>
#include <sennit/io/file_format.hpp>
#include <sennit/io/layout.hpp>
#include <sennit/io/npy.hpp>
#include <sennit/io/npy_tensor.hpp>
#include <sennit/io/safetensors.hpp>
#include <sennit/io/table.hpp>
#include <sennit/io/time_series.hpp>
#include <sennit/io/wav.hpp>
//
#include <sennit/core/restore_macros.inl>
