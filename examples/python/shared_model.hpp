#pragma once

// A model that any number of Python threads may run at once.

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <filesystem>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <sennit/model.hpp>

namespace binding {

/// Calls `work` while other Python threads run. It must touch no Python object.
///
/// Before Python 3.14, a daemon thread that asks for the GIL while the interpreter exits is ended
/// by unwinding its stack. In the destructor of nanobind's `gil_scoped_release` that would abort
/// the process. Here such a thread sleeps until the process is gone, as in later Pythons.
template <class Work>
void without_gil(const Work& work) {
  std::exception_ptr error;
  PyThreadState* const state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours{1});
  }
  if (error) std::rethrow_exception(error);
}

/// A model and its contexts. A context serves one run at a time, so each run borrows an idle one,
/// or makes another. Every member function must be called with the GIL, which guards the idle ones.
class SharedModel {
 public:
  /// Without `threads`, a run has a worker for each CPU that the process may use.
  SharedModel(const std::filesystem::path& path, const std::filesystem::path& weights,
              std::optional<int> threads, const sennit::ModelOptions& options)
      : idle_(first_context(threads)),
        threads_(idle_.front().workers()),
        model_(load(path, weights, options)) {}
  SharedModel(const SharedModel&) = delete;
  SharedModel& operator=(const SharedModel&) = delete;

  [[nodiscard]] const sennit::Model& model() const { return model_; }
  [[nodiscard]] int threads() const { return threads_; }

  [[nodiscard]] sennit::Outputs run(const std::vector<sennit::TensorRef>& inputs) {
    if (idle_.empty()) idle_.emplace_back(sennit::ThreadPool{threads_});
    sennit::Context context = std::move(idle_.back());
    idle_.pop_back();
    sennit::Outputs outputs;
    without_gil([&] { model_.run(context, inputs, outputs); });
    idle_.push_back(std::move(context));
    return outputs;
  }

 private:
  static std::vector<sennit::Context> first_context(std::optional<int> threads) {
    std::vector<sennit::Context> contexts;
    contexts.emplace_back(threads ? sennit::ThreadPool{*threads} : sennit::ThreadPool{});
    return contexts;
  }

  static sennit::Model load(const std::filesystem::path& path, const std::filesystem::path& weights,
                            const sennit::ModelOptions& options) {
    std::optional<sennit::Model> model;
    without_gil([&] { model.emplace(sennit::read_model(path, weights), options); });
    return std::move(*model);
  }

  std::vector<sennit::Context> idle_;
  int threads_;
  sennit::Model model_;
};

}  // namespace binding
