#pragma once

#include <cstddef>
#include <cstdint>

#include <sennit/plan/kernel.hpp>

namespace sennit::detail {

/// Like `run_tiles`, but calls `body(tile, scratch)` with the worker's part of `workspace`.
template <class Body>
void run_tiles_with_scratch(Context& context, int64_t tiles, int64_t values,
                            const Workspace& workspace, const Body& body) {
  runner_of(context).run(keeping_subnormals(
      SinglePhaseJob{tiles, static_cast<double>(values) / 2, workspace,
                     [&](int64_t tile, Worker& worker) { body(tile, worker.scratch); }}));
}

}  // namespace sennit::detail
