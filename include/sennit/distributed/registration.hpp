#pragma once

// Who may work: every worker must have the server's model and settings, and the run's data.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/protocol.hpp>

namespace sennit::detail {

class Registration {
 public:
  /// The lengths of the items in each pool: one for all workers, or one for each partition.
  std::vector<std::vector<std::int32_t>> pools;
  bool is_partitioned = false;
  std::vector<int> absent;  ///< The workers that were not there at the start.

  /// Waits for the transport's quorum of workers, or with partitions for all. Throws if any of them
  /// does not fit. If the start does not need all, one with another model is only sent away.
  Registration(const TransportRef& transport, std::vector<Fact> facts,
               std::map<std::string, std::string> settings, Seconds timeout)
      : facts_(std::move(facts)), settings_(std::move(settings)) {
    std::map<int, Hello> hellos = await_hellos(transport, timeout);
    first_ = hellos.begin()->first;
    is_partitioned = hellos.begin()->second.is_partition != 0;
    for (auto& [worker, hello] : hellos) {
      if (is_partitioned || worker == first_) hashes_.push_back(hello.hash_of_data);
      require_fit(worker, hello);
      if (hello.lengths.empty()) fail({"the data set of worker ", worker, " is empty."});
      if (is_partitioned || worker == first_) pools.push_back(std::move(hello.lengths));
    }
    for (int worker = 1; worker < transport.size(); ++worker) {
      if (!hellos.contains(worker)) absent.push_back(worker);
    }
  }

  /// The checks of a worker, at the start and whenever one joins.
  void require_fit(int worker, const Hello& hello) const {
    require_same_model(facts_, hello.facts, worker);
    require_same_settings(settings_, hello.settings, worker);
    if ((hello.is_partition != 0) != is_partitioned)
      fail({"of the workers ", first_, " and ", worker,
            ", only one has a partition, but all or none must."});
    if (hello.hash_of_data == hashes_.at(is_partitioned ? to_size(worker - 1) : 0)) return;
    if (is_partitioned) fail({"worker ", worker, " has come back with another partition."});
    fail({"the workers ", first_, " and ", worker,
          " have different data sets; set is_partition if that is meant."});
  }

  void store(TensorDict& dict) const { dict.set(hashes_key, hashes_, {std::ssize(hashes_)}); }

  /// Refuses a checkpoint of a run on other data. Those before version 3 do not tell.
  void require_same_data(const TensorDict& dict) const {
    if (!dict.contains(hashes_key) ||
        std::ranges::equal(dict.get<std::uint64_t>(hashes_key), hashes_))
      return;
    fail(
        {"it was saved with other data than the workers have: their lengths or their fingerprints "
         "differ. To start a new run from its weights, use read_weights and set_weights."});
  }

 private:
  static constexpr const char* hashes_key = "hashes_of_data";

  /// Returns false, and tells the worker, if it has another model and the start can do without it.
  [[nodiscard]] bool may_stay(const TransportRef& transport, int worker, const Hello& hello) const {
    if (transport.quorum() == transport.size() || hello.is_partition != 0) return true;
    try {
      require_same_model(facts_, hello.facts, worker);
      require_same_settings(settings_, hello.settings, worker);
    } catch (const Error& error) {
      transport.send(worker, encode(MessageHeader{Topic::stop}, Stop{error.what(), 1}));
      return false;
    }
    return true;
  }

  [[nodiscard]] std::map<int, Hello> await_hellos(const TransportRef& transport,
                                                  Seconds timeout) const {
    std::map<int, Hello> hellos;
    const auto are_enough = [&] {
      if (hellos.empty()) return false;
      const bool needs_all = hellos.begin()->second.is_partition != 0;
      return std::ssize(hellos) + 1 >= (needs_all ? transport.size() : transport.quorum());
    };
    for (const Stopwatch watch; !are_enough();) {
      const std::optional<Message> message =
          transport.receive(std::max(timeout - watch(), Seconds{}));
      if (!message) {
        int missing = 1;
        while (hellos.contains(missing)) ++missing;
        fail(ErrorCode::network,
             {"worker ", missing, " has not come within ", short_text(timeout.count()), " s."});
      }
      if (message->is_end) {
        if (!transport.reconnects())
          fail(ErrorCode::network, {"worker ", message->from, " has ended before the start."});
        hellos.erase(message->from);
        continue;
      }
      WireReader reader{*message};
      const Topic topic = reader.get<MessageHeader>().topic;
      reader.require(topic >= Topic::hello && topic <= Topic::stop);
      if (topic == Topic::failure && transport.quorum() == transport.size())
        fail(ErrorCode::network,
             {"worker ", message->from, " has failed: ", reader.last<std::string>()});
      // Any other topic was meant for an earlier server.
      if (topic != Topic::hello) continue;
      auto hello = reader.last<Hello>();
      if (may_stay(transport, message->from, hello))
        hellos.insert_or_assign(message->from, std::move(hello));
    }
    return hellos;
  }

  std::vector<Fact> facts_;
  std::map<std::string, std::string> settings_;
  int first_ = 0;                      ///< The worker whose data the others' is compared with.
  std::vector<std::uint64_t> hashes_;  ///< The hash of each pool's data.
};

}  // namespace sennit::detail
