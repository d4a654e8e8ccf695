#pragma once

// The command line that the training examples share, and their report.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "training/run_folder.hpp"

namespace training {

struct Settings {
  std::string data{};
  std::string out{};
  std::string device = "cpu";
  std::string precision = "fp32";
  std::string optimiser = "adam";
  std::string schedule = "cosine";
  std::string init{};
  std::vector<std::string> predict{};
  double epochs = 1;
  double learning_rate = 0.001;
  double clip = 0;
  std::int64_t batch = 32;
  std::int64_t accumulate = 1;
  std::int64_t items = 0;
  std::int64_t stop_after = 0;
  std::uint64_t seed = 0;
  int threads = 0;  ///< As a default, 0 is all.
  bool resume = false;
  bool json = false;
  std::string own{};                    ///< The example's own options, as a command line.
  std::set<std::string> given{};        ///< The options that the command line names, as "--epochs".
  std::shared_ptr<RunFolder> folder{};  ///< Of `out`. All writing goes through it.

  /// A file of `out`, to read.
  [[nodiscard]] std::filesystem::path file(const char* name) const {
    return std::filesystem::path{out} / name;
  }
};

/// An example's own. No number may be negative, nor a count zero unless it starts so; and a flag
/// takes `--no-` before its name.
struct Option {
  const char* name;
  std::variant<std::int64_t*, double*, std::string*, bool*> value;
  const char* help;
  std::vector<std::string> choices{};
};

/// It is printed as lines, or as one JSON object; and not at all if it is empty.
using Report = std::vector<std::pair<
    std::string, std::variant<double, std::int64_t, std::string, std::vector<std::string>>>>;

struct Program {
  const char* name;
  const char* purpose;
  const char* data_help;
  const char* predict_help;
  Settings defaults;
  std::vector<Option> options;
  std::function<void(const Settings&, Report&)> train;
  std::function<void(const Settings&, Report&)> predict;
  std::vector<std::string> without{};  ///< The shared options that it does not have.
};

/// Thrown by a training that has saved its checkpoint before its end.
struct Stopped {
  bool by_signal;
};

/// A wrong command line that only the example can tell.
struct WrongArguments : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A folder of SENNIT_DATA, which is `data` in the current folder unless it is set.
std::string shared_data(const char* folder);

/// The folder of Debian's Fashion-MNIST if that is installed, and else the one in SENNIT_DATA.
std::string fashion_mnist();

/// A `main`: 1 after an error, 2 for a wrong command line, and 130 after Ctrl-C.
int run(int argc, char** argv, const Program& program);

}  // namespace training
