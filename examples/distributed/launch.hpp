#pragma once

// Starts an example's ranks: on threads, under mpirun, or as one of several processes over TCP.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <sennit/distributed/transport.hpp>

#include "training/program.hpp"

namespace training {

struct Launch {
  std::int64_t processes = 0;
  std::int64_t process = 0;
  std::string host = "127.0.0.1";
  std::int64_t port = 0;
  double timeout = 60;
  bool partition = false;
  bool trust_network = false;
  // Only a program that has a server has these two.
  std::string role = "both";
  std::int64_t quorum = 0;

  void add_options(std::vector<Option>& options, bool has_server);

  /// Calls `body` for each rank of this process, all at once. Each process is one worker, and the
  /// first also has the server, if there is one, as rank 0. Alone, it has `workers` threads.
  void run(std::int64_t workers, bool has_server,
           const std::function<void(sennit::TransportRef)>& body) const;
};

}  // namespace training
