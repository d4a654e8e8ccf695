#include "distributed/launch.hpp"

#include <cstdlib>
#include <future>
#include <iostream>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <utility>

#include <sennit/distributed/tcp.hpp>
#include <sennit/distributed/threads.hpp>
#ifdef LAUNCH_WITH_MPI
#include <sennit/distributed/mpi.hpp>
#endif
#ifdef LAUNCH_WITH_TLS
#include <sennit/distributed/tls.hpp>
#endif

namespace training {
namespace {

using Body = std::function<void(sennit::TransportRef)>;

const char* variable(const char* name) { return std::getenv(name); }  // NOLINT(*-mt-unsafe)

/// Fails if the first does. Another's error may be the cause, so an earlier one is told too.
template <class Open>
void run_together(std::size_t count, const Open& open, const Body& body) {
  std::mutex mutex;
  std::string message;
  bool has_failed = false;
  const auto call = [&](std::size_t index) {
    std::optional<decltype(open(index))> transport;  // it stays open until the error is noted
    try {
      body(transport.emplace(open(index)));
    } catch (const std::exception& error) {
      const std::scoped_lock lock{mutex};
      if (message.empty() || index == 0)
        message += (message.empty() ? "" : "\n") + std::string{error.what()};
      has_failed |= index == 0;
    }
  };
  {
    std::vector<std::jthread> others;
    for (std::size_t index = 1; index < count; ++index) others.emplace_back(call, index);
    call(0);
  }
  if (has_failed) throw std::runtime_error(message);
}

template <class Transport>
void run_together(std::vector<Transport> ends, const Body& body) {
  run_together(
      ends.size(), [&](std::size_t index) { return std::move(ends[index]); }, body);
}

sennit::Encryption encryption_for([[maybe_unused]] const Launch& launch) {
#ifdef LAUNCH_WITH_TLS
  if (!launch.trust_network) return sennit::tls();
#endif
  return {};
}

void run_on_tcp(const Launch& launch, int servers, const Body& body) {
  const char* token = variable("SENNIT_TOKEN");
  if (token == nullptr)
    throw std::runtime_error(
        "--processes needs one secret in SENNIT_TOKEN for all of them, such as `openssl rand -hex "
        "16` prints.");
  if (launch.process >= launch.processes || launch.processes > 4095 || launch.port > 65535)
    throw std::runtime_error(
        "--process must be below --processes, that below 4096, and --port below 65536.");
  if (launch.quorum > launch.processes)
    throw WrongArguments{"--quorum must be at most --processes."};
  if (launch.role == "server" && launch.process > 0)
    throw WrongArguments{"--role server is for --process 0."};
  const bool is_first = launch.process == 0 && launch.role != "worker";
  std::promise<int> port;
  const auto open = [&, chosen = port.get_future().share()](std::size_t index) {
    sennit::TcpOptions options{
        .rank = is_first ? static_cast<int>(index) : static_cast<int>(launch.process) + servers,
        .size = static_cast<int>(launch.processes) + servers,
        .host = launch.host,
        .port = index > 0 ? chosen.get() : static_cast<int>(launch.port),
        .token = token,
        .timeout = sennit::Seconds{launch.timeout},
        .quorum = launch.quorum > 0 ? static_cast<int>(launch.quorum) + servers : 0,
        .encryption = encryption_for(launch),
        .trusts_network = launch.trust_network};
    // If rank 0 cannot listen, the promise breaks with these options.
    if (options.rank == 0) {
      options.on_listening =
          [promise = std::make_shared<std::promise<int>>(std::move(port))](int number) {
            std::cerr << "Listening on port " + std::to_string(number) + '\n';
            promise->set_value(number);
          };
    }
    return sennit::TcpTransport{options};
  };
  run_together(is_first && servers > 0 && launch.role == "both" ? 2 : 1, open, body);
}

void run_on_mpi([[maybe_unused]] bool has_server, [[maybe_unused]] const Body& body) {
#ifdef LAUNCH_WITH_MPI
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  run_together(sennit::MpiTransport::open({.guest = has_server}), body);
  MPI_Finalize();  // not after an error, so that mpirun ends the job
#else
  throw std::runtime_error("it was started by mpirun, but built without MPI.");
#endif
}

}  // namespace

void Launch::add_options(std::vector<Option>& options, bool has_server) {
  options.insert(
      options.end(),
      {{"processes", &processes,
        "Unless 0, so many processes meet over TCP, with a secret in SENNIT_TOKEN"},
       {"process", &process, "This one's number, from 0"},
       {"host", &host, "The address at which process 0 listens"},
       {"port", &port, "And its port. With 0 it picks one, and prints it"},
       {"timeout", &timeout, "The seconds after which a silent worker is lost"},
       {"trust-network", &trust_network, "Whether to send the weights over TCP without encryption"},
       {"partition", &partition, "Whether --data holds only this process's part"}});
  if (!has_server) return;
  options.insert(
      options.end(),
      {{"role",
        &role,
        "What process 0 runs: the server and the first worker, or one of them",
        {"both", "server", "worker"}},
       {"quorum", &quorum, "Unless 0, the run starts with so many workers, and others may join"}});
}

void Launch::run(std::int64_t workers, bool has_server, const Body& body) const {
  const int servers = has_server ? 1 : 0;
  if (timeout == 0) throw WrongArguments{"--timeout must be above 0."};
  if (processes == 0 && (port != 0 || host != Launch{}.host || role != "both" || quorum != 0))
    throw WrongArguments{"--host, --port, --role and --quorum need --processes."};
  if (processes > 0) return run_on_tcp(*this, servers, body);
  if (variable("OMPI_COMM_WORLD_SIZE") != nullptr || variable("PMI_SIZE") != nullptr)
    return run_on_mpi(has_server, body);
  if (partition || process > 0 || workers > 256)
    throw std::runtime_error(
        "--partition, --process, and more than 256 workers need --processes or mpirun.");
  run_together(sennit::ThreadTransport::open(static_cast<int>(workers) + servers), body);
}

}  // namespace training
