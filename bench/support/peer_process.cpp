#include "support/peer_process.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <stdexcept>

namespace sennit::bench {

PeerProcess::PeerProcess(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0) child_ = fork();
  if (child_ < 0) throw std::runtime_error("cannot start " + command.front());
  if (child_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // a stopped process would never notice that we have gone
    dup2(ends[1], STDIN_FILENO);
    dup2(ends[1], STDOUT_FILENO);
    execv(arguments.front(), arguments.data());
    _exit(127);
  }
  close(ends[1]);
  answers_ = fdopen(ends[0], "r");
}

PeerProcess::~PeerProcess() {
  kill(child_, SIGKILL);
  waitpid(child_, nullptr, 0);
  static_cast<void>(std::fclose(answers_));
}

nlohmann::json PeerProcess::ask(const nlohmann::json& request) {
  const std::string line = request.dump() + '\n';
  kill(child_, SIGCONT);
  send(fileno(answers_), line.data(), line.size(), MSG_NOSIGNAL);
  std::string answer;
  for (int next = 0; (next = std::fgetc(answers_)) != '\n'; answer += static_cast<char>(next)) {
    if (next == EOF) throw std::runtime_error("a peer ended without answering " + request.dump());
  }
  kill(child_, SIGSTOP);
  return nlohmann::json::parse(answer);
}

}  // namespace sennit::bench
