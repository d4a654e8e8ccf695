#pragma once

/// \file
/// Training on several workers: `sennit::DataParallelTrainer` with its update policies,
/// `sennit::NeuronParallel`, and their transports. The MPI transport is in
/// <sennit/distributed/mpi.hpp>, and TLS in <sennit/distributed/tls.hpp>.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/distributed/data_parallel.hpp>
#include <sennit/distributed/neuron_parallel.hpp>
#include <sennit/distributed/threads.hpp>
#include <sennit/distributed/worker.hpp>
#include <sennit/schedule.hpp>
#include <sennit/train.hpp>
#if defined(_WIN32) || __has_include(<sys/socket.h>)
#include <sennit/distributed/tcp.hpp>
#endif
//
#include <sennit/core/restore_macros.inl>
