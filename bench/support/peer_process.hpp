#pragma once

#include <sys/types.h>

#include <cstdio>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

namespace sennit::bench {

/// A peer in a process of its own, which answers each line of JSON with another and times itself.
/// It is stopped between requests, so that its idle threads cannot spin through others' turns.
class PeerProcess {
 public:
  explicit PeerProcess(std::vector<std::string> command);
  PeerProcess(const PeerProcess&) = delete;
  PeerProcess& operator=(const PeerProcess&) = delete;
  ~PeerProcess();

  nlohmann::json ask(const nlohmann::json& request);

 private:
  pid_t child_ = -1;
  std::FILE* answers_ = nullptr;  ///< A socket, which the requests go to as well.
};

}  // namespace sennit::bench
