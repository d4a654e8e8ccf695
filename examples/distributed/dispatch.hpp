#pragma once

// A FIFO-T queue for a program in another language, which speaks to it in lines of JSON.

#include <cstdint>
#include <istream>
#include <ostream>
#include <stdexcept>
#include <string>

#include <nlohmann/json.hpp>

#include <sennit/schedule.hpp>

namespace training {

/// Obeys these lines until the input ends:
///
///     {"do": "submit", "id": 7, "kind": "cnn", "arrival": 12.5}   queues a job
///     {"do": "observe", "kind": "cnn", "seconds": 40}             learns from a job that has ended
///     {"do": "next"}                                              prints the id to start, or null
inline void dispatch(const sennit::FifoT& order, std::istream& input, std::ostream& output) {
  sennit::WaitingJobs waiting{order};
  sennit::TimeEstimates estimates;
  for (std::string line; std::getline(input, line);) {
    const nlohmann::json request = nlohmann::json::parse(line);
    const auto verb = request.at("do").get<std::string>();
    const auto kind = [&] { return request.at("kind").get<std::string>(); };
    const auto time = [&](const char* key) {
      return sennit::Seconds{request.at(key).get<double>()};
    };
    if (verb == "submit") {
      waiting.push(
          {request.at("id").get<std::int64_t>(), time("arrival"), estimates.estimate(kind())});
    } else if (verb == "observe") {
      estimates.observe(kind(), time("seconds"));
    } else if (verb == "next") {
      output << (waiting.empty() ? "null" : std::to_string(waiting.pop().id)) << '\n' << std::flush;
    } else {
      throw std::runtime_error("\"do\" is \"" + verb + "\", but must be submit, observe or next.");
    }
  }
}

}  // namespace training
