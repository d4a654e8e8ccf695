#pragma once

// The start of data-parallel training: every worker must come, with the same model.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/options.hpp>
#include <sennit/distributed/protocol.hpp>

namespace sennit::detail {

struct Registration {
  std::vector<std::vector<std::int32_t>> pools;  ///< The lengths of the items in each pool.
  bool is_partitioned;
};

/// Waits for every worker's `Hello`, and returns them in the order of the ranks, from rank 1.
inline std::vector<Hello> await_hellos(const TransportRef& transport, Seconds timeout) {
  std::vector<Hello> hellos(to_size(transport.size() - 1));
  const auto is_missing = [](const Hello& hello) { return hello.facts.empty(); };
  for (const Stopwatch watch; std::ranges::any_of(hellos, is_missing);) {
    const std::optional<Message> message =
        transport.receive(std::max(timeout - watch(), Seconds{}));
    if (!message) {
      fail(ErrorCode::network,
           {"worker ", std::ranges::find_if(hellos, is_missing) - hellos.begin() + 1,
            " has not come within ", short_text(timeout.count()), " s."});
    }
    if (message->is_end)
      fail(ErrorCode::network, {"worker ", message->from, " has ended before the start."});
    WireReader reader{*message};
    const Topic topic = reader.get<MessageHeader>().topic;
    if (topic == Topic::failure)
      fail(ErrorCode::network,
           {"worker ", message->from, " has failed: ", reader.last<std::string>()});
    if (topic == Topic::alive || topic == Topic::lost_peer) continue;
    reader.require(topic == Topic::hello);
    hellos.at(to_size(message->from - 1)) = reader.last<Hello>();
  }
  return hellos;
}

inline Registration register_workers(const TransportRef& transport, const TrainingSession& session,
                                     const DataParallelOptions& options) {
  std::vector<Hello> hellos = await_hellos(transport, options.timeout);
  const std::vector<Fact> facts = facts_of(session);
  Registration registration{{}, hellos[0].is_partition != 0};
  for (int worker = 1; worker < transport.size(); ++worker) {
    Hello& hello = hellos[to_size(worker - 1)];
    require_same_model(facts, hello.facts, worker);
    require_same_settings(options.settings, hello.settings, worker);
    if (hello.is_partition != hellos[0].is_partition)
      fail({"of the workers 1 and ", worker, ", only one has a partition, but all or none must."});
    if (!registration.is_partitioned && hello.hash_of_lengths != hellos[0].hash_of_lengths)
      fail({"the workers 1 and ", worker,
            " have different data sets; set is_partition if that is meant."});
    if (!registration.is_partitioned && worker > 1) continue;
    if (hello.lengths.empty()) fail({"the data set of worker ", worker, " is empty."});
    registration.pools.push_back(std::move(hello.lengths));
  }
  return registration;
}

}  // namespace sennit::detail
