#pragma once

/// \file
/// Cutting a network into pipeline stages, and sharing out a chip's cores: `sennit::partition`,
/// with its cost models and solvers.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/model.hpp>
#include <sennit/partition/annealing.hpp>
#include <sennit/partition/chip_model.hpp>
#include <sennit/partition/dynamic_programming.hpp>
#include <sennit/partition/model_layers.hpp>
#include <sennit/partition/policy_gradient.hpp>
#include <sennit/partition/profiled_graph.hpp>
#include <sennit/partition/result_file.hpp>
#include <sennit/train.hpp>
//
#include <sennit/core/restore_macros.inl>
