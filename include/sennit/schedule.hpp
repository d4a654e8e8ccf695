#pragma once

/// \file
/// Job orders (`sennit::FifoT` and others) and a queue that they drive, without the networks.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/core.hpp>
#include <sennit/schedule/job_queue.hpp>
//
#include <sennit/core/restore_macros.inl>
