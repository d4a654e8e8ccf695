#pragma once

/// \file
/// Training of built and imported networks: `sennit::Trainer`, with its layers, losses, optimisers,
/// batches and checkpoints.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/graph/editing.hpp>
#include <sennit/io.hpp>
#include <sennit/model.hpp>
#include <sennit/rnn/calibration.hpp>
#include <sennit/train/batches.hpp>
#include <sennit/train/checkpoint.hpp>
#include <sennit/train/fit.hpp>
#include <sennit/train/gated_lstm.hpp>
#include <sennit/train/layers.hpp>
#include <sennit/train/normalisation.hpp>
#include <sennit/train/onnx_export.hpp>
#include <sennit/train/open_batch.hpp>
#include <sennit/train/padding.hpp>
#include <sennit/train/schedules.hpp>
#include <sennit/train/trainer.hpp>
#ifndef SENNIT_PRECOMPILED
#include <sennit/train/cpu_device.hpp>
#include <sennit/train/rewriter.hpp>
#endif
//
#include <sennit/core/restore_macros.inl>
