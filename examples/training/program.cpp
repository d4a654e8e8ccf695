#include "training/program.hpp"

#include <chrono>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <system_error>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <sennit/core.hpp>

#include "standard_output.hpp"
#include "training/device.hpp"

namespace training {
namespace {

/// CLI11's own ranges let a NaN through.
CLI::Validator number_from(double least, double most) {
  return {[=](const std::string& text) {
            const double value = std::strtod(text.c_str(), nullptr);
            return value >= least && value <= most ? std::string{} : text + " is out of range";
          },
          ""};
}

void describe(CLI::App& app, const Program& program, Settings& settings) {
  const CLI::Validator positive = number_from(1e-30, 1e9);
  const CLI::Validator from_zero = number_from(0, 1e15);
  app.option_defaults()->always_capture_default();
  app.add_option("--data", settings.data, program.data_help);
  app.add_option("--out", settings.out,
                 "The folder for the checkpoint, the model and the loss curve. A run that is there "
                 "moves to its earlier_runs");
  app.add_option("--seed", settings.seed, "Of the first weights, the batches and dropout")
      ->check(number_from(0, 2e19));
  app.add_option("--threads", settings.threads, "On the CPU")->check(CLI::Range(1, 1024));
  app.add_option("--device", settings.device)->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--precision", settings.precision, "Of the layers' weights, and of the saved ones")
      ->check(CLI::IsMember({"fp32", "bf16", "f16", "int8", "int4"}));
  app.add_option("--optimiser", settings.optimiser)
      ->check(CLI::IsMember({"sgd", "adam", "adamw", "rmsprop"}));
  app.add_option("--schedule", settings.schedule, "Of the learning rate")
      ->check(CLI::IsMember({"cosine", "step", "plateau"}));
  app.add_option("--epochs", settings.epochs, "It may have a fraction")->check(positive);
  app.add_option("--learning-rate", settings.learning_rate, "The highest")->check(positive);
  app.add_option("--clip", settings.clip, "The gradient's largest norm, or 0")->check(from_zero);
  app.add_option("--batch", settings.batch, "The most items in a batch")->check(positive);
  app.add_option("--accumulate", settings.accumulate, "Batches in an update")->check(positive);
  app.add_option("--items", settings.items,
                 "Unless 0, take so many items, and also validate and test on those")
      ->check(from_zero);
  app.add_option("--stop-after", settings.stop_after,
                 "Unless 0, save and stop after so many updates")
      ->check(from_zero);
  CLI::Option* init = app.add_option("--init", settings.init, "A file of weights to fine-tune");
  CLI::Option* resume = app.add_flag("--resume", settings.resume,
                                     "Go on from the checkpoint in --out, with the same arguments");
  app.add_option("--predict", settings.predict, program.predict_help)
      ->excludes(resume, init)
      ->default_str("");
  app.add_flag("--json", settings.json, "Print one JSON object");
  for (const std::string& name : program.without) app.remove_option(app.get_option("--" + name));
  for (const Option& own : program.options) {
    const std::string name = own.name;
    std::visit(
        [&]<class T>(T* value) {
          if constexpr (std::is_same_v<T, bool>) {
            app.add_flag("--" + name + ",!--no-" + name, *value, own.help);
          } else if constexpr (std::is_same_v<T, std::string>) {
            CLI::Option* option = app.add_option("--" + name, *value, own.help);
            if (!own.choices.empty()) option->check(CLI::IsMember(own.choices));
          } else {
            app.add_option("--" + name, *value, own.help)
                ->check(std::is_integral_v<T> && *value > 0 ? positive : from_zero);
          }
        },
        own.value);
  }
}

void print(const Report& report, bool as_json) {
  nlohmann::ordered_json all;
  for (const auto& entry : report)
    std::visit([&](const auto& value) { all[entry.first] = value; }, entry.second);
  if (as_json) {
    std::cout << all.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
    return;
  }
  for (const auto& item : all.items()) {
    const auto& value = item.value();
    if (value.is_array()) {
      for (const auto& line : value) std::cout << line.get<std::string>() << '\n';
    } else if (value.is_number_float()) {
      std::cout << item.key() << ": " << value.get<double>() << '\n';
    } else {
      std::cout << item.key() << ": "
                << (value.is_string() ? value.get<std::string>() : value.dump()) << '\n';
    }
  }
}

/// Throws, with the command that fetches it, if `path` is a public set's folder and is missing.
void require_public_data(const std::string& path) {
  if (std::filesystem::exists(path)) return;
  for (const std::string folder : {"fashion-mnist", "speech", "translation", "video/50salads"}) {
    if (path != shared_data(folder.c_str())) continue;
    std::string message = "there is no " + path + ". Fetch it with `scripts/get-data ";
    message += folder.substr(0, folder.find('/'));
    throw std::runtime_error(message + "`, or name another folder with --data.");
  }
}

}  // namespace

std::string shared_data(const char* folder) {
  const char* root = std::getenv("SENNIT_DATA");  // NOLINT(concurrency-mt-unsafe)
  const bool is_set = root != nullptr && *root != '\0';
  return (std::filesystem::path{is_set ? root : "data"} / folder).string();
}

std::string fashion_mnist() {
  const char* debian = "/usr/share/datasets/fashion-mnist";
  std::error_code ignored;
  return std::filesystem::is_directory(debian, ignored) ? debian : shared_data("fashion-mnist");
}

int run(int argc, char** argv, const Program& program) try {
  const auto start = std::chrono::steady_clock::now();
  Settings settings = program.defaults;
  settings.out = std::string{program.name} + "_out";
  if (settings.threads == 0) settings.threads = sennit::OpenMp{}.size();
  CLI::App app{program.purpose, program.name};
  describe(app, program, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return checked_exit(program.name, app.exit(error) == 0 ? 0 : 2);
  }
  for (const CLI::Option* option : app.parse_order()) settings.given.insert(option->get_name());
  settings.folder = std::make_shared<RunFolder>(settings.out, settings.resume);
  if (settings.resume && !settings.init.empty())
    settings.init = settings.folder->moved(settings.init).string();
  for (const Option& own : program.options) {
    const auto text = [](const auto* value) {
      return nlohmann::json(*value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    };
    settings.own += std::string{" --"} + own.name + ' ' + std::visit(text, own.value);
  }
  Report report;
  if (!settings.predict.empty()) {
    program.predict(settings, report);
  } else {
    go_to_device(settings, argv);
    if (settings.data == program.defaults.data) require_public_data(settings.data);
    try {
      program.train(settings, report);
    } catch (const Stopped& stopped) {
      std::cerr << "Stopped. Add --resume to go on from " << settings.file(checkpoint_name).string()
                << ".\n";
      if (stopped.by_signal) return 130;
    }
    if (report.empty()) return 0;
    report.emplace_back(
        "seconds", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  print(report, settings.json);
  return checked_exit(program.name, 0);
} catch (const std::exception& error) {
  std::cerr << program.name << ": " << error.what() << '\n';
  return dynamic_cast<const WrongArguments*>(&error) != nullptr ? 2 : 1;
}

}  // namespace training
