#pragma once

#include <functional>
#include <future>
#include <string>
#include <vector>

#include <sennit/distributed.hpp>

namespace sennit::test {

enum class Wire { threads, tcp };

/// Calls `body` for each rank on a thread of its own, and gives each one's error, or "".
inline std::vector<std::string> on_ranks(Wire wire, int size,
                                         const std::function<void(TransportRef)>& body) {
  std::vector<ThreadTransport> ends = ThreadTransport::open(size);
  std::promise<int> promise;
  const std::shared_future<int> port = promise.get_future();
  const std::string token = make_token();
  const auto call = [&](int rank) -> std::string {
    try {
      if (wire == Wire::threads) {
        ThreadTransport end = std::move(ends[rank]);
        body(end);
        return "";
      }
      TcpTransport end{{.rank = rank,
                        .size = size,
                        .port = rank > 0 ? port.get() : 0,
                        .token = token,
                        .on_listening = [&](int number) { promise.set_value(number); }}};
      body(end);
      return "";
    } catch (const std::exception& error) {
      return error.what();
    }
  };
  std::vector<std::future<std::string>> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank)
    threads.push_back(std::async(std::launch::async, call, rank));
  std::vector<std::string> errors;
  errors.reserve(size);
  for (auto& thread : threads) errors.push_back(thread.get());
  return errors;
}

inline std::vector<std::string> no_errors(int size) { return std::vector<std::string>(size); }

inline bool mentions(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

}  // namespace sennit::test
