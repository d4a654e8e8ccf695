#pragma once

// A model's constants and packed weights, which all its plans share.
//
// Each thing is stored under a key that says what it is: a computed constant under its step and its
// inputs, and packed weights under their constant and their layout. The planner asks before it
// computes or packs, so a new plan costs neither. A constant is computed only when its values are
// first read, which never happens to weights whose packed form is there already.
//
// The store keeps all that a plan asked for while that plan lives, and frees it at the end of the
// next plan after that. So no entry goes while a plan is made, whichever thread drops a plan. Large
// weights that came from a file are let go once they are packed, and read again if a later plan
// needs them in another form.

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <sennit/core/hash.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/plan/primitive.hpp>

namespace sennit::detail {

struct Constant;

/// The step that computes some constants from others. A plan that uses one of its outputs has also
/// asked for its inputs and its other outputs, so they outlive the pointers here.
struct Recipe {
  struct Input {
    Constant* constant;  ///< Null for an input that is left out.
    Shape shape;
  };

  SharedPrimitive primitive;
  Shape arguments;
  const GraphNode* origin;
  std::vector<Input> inputs{};
  std::vector<Constant*> outputs{};
};

/// Values that are the same in every run, in row-major order. Slots of several shapes may share
/// them. The values are in the first of these places that is set: `kept`, `lent`, and then either
/// `recipe`, which computes them, or `stored`, which reads them from the model's file.
struct Constant {
  TensorType type;
  std::size_t serial = 0;  ///< Unique in the store, and greater than that of any recipe's input.
  std::shared_ptr<const Recipe> recipe{};
  std::shared_ptr<const StoredTensor> stored{};
  std::shared_ptr<const Tensor> kept{};
  std::weak_ptr<const Tensor> lent{};  ///< The values after they were let go, if a plan reads them.
  bool was_let_go = false;
  std::uint64_t checksum = 0;  ///< The checksum of stored values that were let go.

  /// Returns the values if they are in memory, or else null.
  [[nodiscard]] std::shared_ptr<const Tensor> at_hand() const { return kept ? kept : lent.lock(); }
};

[[noreturn]] inline void refuse_missing_weights() {
  fail(
      {"the model has no weights, so it can only be analysed; give it weights, or ask for random "
       "ones."});
}

/// The store serves one thread at a time.
class WeightStore {
 public:
  /// Held by a plan, to keep what it has asked for in the store.
  using Claim = std::shared_ptr<const void>;

  /// Gives values to those of the constants that have a recipe; see plan/evaluation.hpp.
  std::function<void(std::span<Constant* const>)> compute;

  /// Takes the constants out of `graph`.
  explicit WeightStore(GraphData& graph) : of_graph_(graph.constants.size()) {
    for (std::size_t id = 0; id < of_graph_.size(); ++id) {
      const std::shared_ptr<const Tensor> tensor = std::move(graph.constants[id]);
      if (!tensor) continue;
      Constant* constant = intern(Key{}.add('g', tensor.get()), {tensor->type(), tensor->shape()});
      constant->kept = tensor;
      if (std::ssize(tensor->bytes()) > small_bytes) constant->stored = graph.stored(tensor);
      of_graph_[id] = constant;
    }
    retained_ = std::exchange(uses_, {});
  }

  /// Returns the constant that is a value of the graph, or null.
  [[nodiscard]] Constant* of_graph(Value value) const { return of_graph(to_size(value.id())); }
  [[nodiscard]] Constant* of_graph(std::size_t id) const { return of_graph_[id]; }

  /// Returns the object that is stored under `key`, or null.
  template <class T>
  std::shared_ptr<T> find(const Key& key) {
    return std::static_pointer_cast<T>(find_any(key));
  }

  /// Returns the object that is stored under `key`. If there is none, `make()` gives it.
  template <class T, class Make>
  std::shared_ptr<T> remember(const Key& key, const Make& make) {
    if (std::shared_ptr<T> found = find<T>(key)) return found;
    const auto made = std::make_shared<T>(make());
    insert(key, made);
    return made;
  }

  /// Keeps an entry for as long as the model, even while no plan asks for it.
  void retain(std::shared_ptr<void> entry) {
    if (std::ranges::find(retained_, entry) == retained_.end())
      retained_.push_back(std::move(entry));
  }

  /// Returns the constant of this key. A new one has no values yet, nor a way to get them.
  Constant* intern(const Key& key, const TensorType& type) {
    return remember<Constant>(key, [&] { return Constant{type, ++serials_}; }).get();
  }

  /// Returns a key that nothing else has.
  Key unique_key() { return Key{}.add('u', ++serials_); }

  /// Returns a constant with these values. Equal small tensors give the same one.
  Constant* literal(Tensor tensor) {
    const Key key = std::ssize(tensor.bytes()) <= small_bytes
                        ? Key{}.add('l', tensor.type(), tensor.shape(), tensor.bytes())
                        : unique_key();
    Constant* constant = intern(key, {tensor.type(), tensor.shape()});
    if (!constant->kept) constant->kept = std::make_shared<const Tensor>(std::move(tensor));
    return constant;
  }

  /// Returns a constant's values, which stay in memory at least until the plan is finished or the
  /// constant is released.
  const std::shared_ptr<const Tensor>& values(Constant& constant) {
    if (!constant.kept) constant.kept = constant.lent.lock();
    if (!constant.kept && constant.recipe) compute(std::array{&constant});
    if (!constant.kept && !constant.stored) refuse_missing_weights();
    if (!constant.kept) keep(constant, read_again(constant));
    return constant.kept;
  }

  /// Returns false if a constant's values were let go, and their file has changed since.
  [[nodiscard]] static bool can_read(Constant& constant) {
    bool can = true;
    visit_sources(constant, [&](const Constant& source) {
      can = can && (!source.stored || source.at_hand() || source.stored->is_unchanged());
    });
    return can;
  }

  /// Gives a constant the values that were computed or read for it.
  void keep(Constant& constant, Tensor values) {
    constant.kept = std::make_shared<const Tensor>(std::move(values));
    if (constant.recipe) computed_.push_back(&constant);
  }

  /// Frees a computed constant's values, unless they are few or a plan reads them.
  static void forget_computed(Constant& constant) {
    if (constant.recipe && constant.recipe->primitive->is_pure()) let_go(constant);
  }

  /// Frees what can be had again of weights whose packed form is in the store.
  void release(Constant& weights) {
    if (weights.was_let_go && !weights.kept) return;
    forget_computed(weights);
    visit_sources(weights, [&](Constant& source) {
      if (!source.stored || !source.kept || !source.stored->is_unchanged()) return;
      if (!source.was_let_go) source.checksum = checksum(source.kept->bytes());
      has_let_go_ = has_let_go_ || !source.was_let_go;
      let_go(source);
    });
  }

  /// Counts a constant that planning is about to compute, and throws past 8 GiB for one plan. A
  /// short file could otherwise ask for any amount of memory.
  void allow(int64_t bytes) {
    allowed_bytes_ += bytes;
    if (allowed_bytes_ > int64_t{1} << 33)
      fail(ErrorCode::limit_exceeded,
           {"the constants that a plan computes take more than the limit of 8 GiB."});
  }

  /// Ends the making of a plan, also one that failed, and returns the plan's claim.
  Claim finish_plan() {
    for (Constant* constant : std::exchange(computed_, {})) forget_computed(*constant);
    // Packed weights that stand in for values which were let go must last as long as the model, in
    // case the file changes. They are found through the plan's other entries, so all are kept.
    if (std::exchange(has_let_go_, false))
      retained_.insert(retained_.end(), uses_.begin(), uses_.end());
    Claim claim = std::make_shared<char>();
    std::erase_if(claimed_, [](const ClaimedUses& one) { return one.claim.expired(); });
    claimed_.push_back({claim, std::exchange(uses_, {})});
    if (entries_.size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_ = 2 * entries_.size() + 1024;
    }
    allowed_bytes_ = 0;
    return claim;
  }

 private:
  using Uses = std::vector<std::shared_ptr<void>>;

  struct ClaimedUses {
    std::weak_ptr<const void> claim;
    Uses uses;
  };

  static constexpr int64_t small_bytes = 1 << 14;

  /// A file can change and keep its size and its time, as under `cp -p`, so the values are checked
  /// too.
  static Tensor read_again(const Constant& constant) {
    Tensor values = constant.stored->read();
    if (constant.was_let_go && checksum(values.bytes()) != constant.checksum)
      fail(ErrorCode::io, {"the model's file has changed since it was loaded, and its weights are "
                           "needed again; load the model anew."});
    return values;
  }

  static void let_go(Constant& constant) {
    if (!constant.kept || std::ssize(constant.kept->bytes()) <= small_bytes) return;
    constant.lent = std::exchange(constant.kept, nullptr);
    constant.was_let_go = true;
  }

  /// Visits `constant` and the constants that it is computed from, up to 64 of them: weights
  /// are at most transposed, sliced and scaled before they are packed. Any further source just
  /// stays in memory.
  static void visit_sources(Constant& constant, const std::function<void(Constant&)>& visit) {
    std::vector<Constant*> sources{&constant};
    for (std::size_t i = 0; i < sources.size() && i < 64; ++i) {
      visit(*sources[i]);
      if (!sources[i]->recipe) continue;
      for (const Recipe::Input& input : sources[i]->recipe->inputs) {
        if (input.constant != nullptr) sources.push_back(input.constant);
      }
    }
  }

  [[gnu::noinline]] std::shared_ptr<void> find_any(const Key& key) {
    const auto entry = entries_.find(key.bytes());
    std::shared_ptr<void> found = entry != entries_.end() ? entry->second.lock() : nullptr;
    if (found) uses_.push_back(found);
    return found;
  }

  [[gnu::noinline]] void insert(const Key& key, const std::shared_ptr<void>& object) {
    uses_.push_back(object);
    entries_[key.bytes()] = object;
  }

  std::unordered_map<std::string, std::weak_ptr<void>> entries_;
  std::vector<Constant*> of_graph_;   ///< Indexed by the graph's values.
  Uses retained_;                     ///< The entries that last as long as the model.
  std::vector<ClaimedUses> claimed_;  ///< The entries that each plan has asked for.
  std::size_t serials_ = 0;
  std::size_t next_sweep_ = 0;
  // The rest describes the plan that is being made.
  Uses uses_;
  std::vector<Constant*> computed_;
  int64_t allowed_bytes_ = 0;
  bool has_let_go_ = false;
};

}  // namespace sennit::detail
