#pragma once

/// \file
/// Trained networks from ONNX, Caffe and Relay files, or from a `Graph`: `sennit::Model`.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/formats/read_model.hpp>
#include <sennit/model_core.hpp>
#include <sennit/ops/built_in.hpp>
#ifndef SENNIT_PRECOMPILED
#include <sennit/formats/importers.hpp>
#include <sennit/ops/all.hpp>
#endif
//
#include <sennit/core/restore_macros.inl>
