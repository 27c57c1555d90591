#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/graph/node.h"
#include "model/graph/value.h"

namespace kerf {

class Gradients;

// A rank's place on the tensor axis.
struct TensorRank {
  int index = 0;
  int count = 1;
  bool cuts_at_leaves = false;  // as exact sums need

  Range of(int64_t total) const { return share(total, count, index); }
};

// And on the expert axis.
struct ExpertRank {
  int index = 0;
  int count = 1;

  Range of(int64_t experts) const { return share(experts, count, index); }
};

// A table that is worked out on the host, and only when a program is loaded.
struct Constant {
  ValueId id = kNoValue;
  std::function<void(std::span<float>)> fill;
};

// One rank's computation on one micro-batch: values, and the nodes that make them in the order that they run.
// Building one allocates no tensor.
class Graph {
 public:
  using BackwardRule = std::function<void(Gradients&)>;
  // Forward nodes that can be run again from their input, which is an earlier one's output. The numbers hold
  // until a program adds nodes to its forward pass.
  struct Layer {
    Range nodes;
    ValueId output;
  };

  // `compute` is the type of activations, and of the copies of matrices that they meet. Gains, statistics and
  // the parameters' gradients are float32 in any case. Given the sizes of the leaves that the rank has of
  // each sequence, its sums are exact, and the parameters' gradients wide.
  Graph(int64_t tokens, TensorRank tensor_rank, bool training, DType compute = DType::float32,
        std::vector<int64_t> sequence_leaves = {})
      : tokens_(tokens),
        tensor_rank_(tensor_rank),
        training_(training),
        compute_(compute),
        sequence_leaves_(std::move(sequence_leaves)) {}

  int64_t tokens() const { return tokens_; }
  // The rows of a value whose tokens are split.
  Range own_tokens() const { return tensor_rank_.of(tokens_); }
  TensorRank tensor_rank() const { return tensor_rank_; }
  bool training() const { return training_; }
  DType compute() const { return compute_; }
  bool is_exact() const { return !sequence_leaves_.empty(); }
  // The type of the terms of a sum that ranks may share.
  DType term_type() const { return is_exact() ? DType::float64 : compute_; }
  DType gradient_type() const { return is_exact() ? DType::float64 : DType::float32; }
  // Those among some tokens, counted from the first. None unless the graph is exact.
  Leaves leaves_among(Range tokens) const;
  const std::vector<Value>& values() const { return values_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<Constant>& constants() const { return constants_; }
  const std::vector<Layer>& layers() const { return layers_; }
  const std::vector<BackwardRule>& backward_rules() const { return rules_; }

  // A copy, since adding a value moves the others.
  Value operator[](ValueId id) const { return values_.at(id); }
  // The value whose memory a view lies in; any other is its own root.
  ValueId root(ValueId id) const;
  bool requires_grad(ValueId id) const { return id != kNoValue && values_[root(id)].requires_grad; }
  double bytes_moved(const Operands& operands) const;

  // A row for each token of the micro-batch, or of this rank's if they are split.
  ValueId activation(std::string name, int64_t cols, Placement placement);
  ValueId activation_of(Range tokens, std::string name, int64_t cols, Placement placement, DType dtype);
  // A row for each token that `rows_of` has.
  ValueId activation_beside(ValueId rows_of, std::string name, int64_t cols, Placement placement,
                            std::optional<DType> dtype = {});
  ValueId activation_like(ValueId other, std::string name);
  // An activation whose rows are not the micro-batch's tokens.
  ValueId buffer(std::string name, int64_t rows, int64_t cols, DType dtype, std::optional<Range> serves = {});
  // Pads an activation so that each of its rows starts on 16 bytes, whatever its width.
  void align_rows(ValueId id);
  ValueId view(ValueId parent, Range rows, Range columns, Placement placement);
  ValueId column_view(ValueId parent, Range columns);
  ValueId row_view(ValueId parent, Range rows);
  ValueId batch_input(std::string name, Range columns, DType dtype = DType::int32, bool per_slot = false);
  ValueId loss_total();
  ValueId expert_loads(int64_t layers, int64_t experts);
  // Asking again by the same name gives the same value: that is how embeddings are tied.
  ValueId parameter(const Parameter& parameter);
  // kNoValue for a frozen parameter, or for none.
  ValueId gradient_of_parameter(ValueId weight);
  // Makes a weight or a gradient a view of a buffer, from that row on.
  void move_into(ValueId id, ValueId buffer, int64_t first_row);
  ValueId bucket(Storage storage, int32_t index, Range rows, int64_t cols);
  ValueId constant(std::string name, int64_t rows, int64_t cols, std::function<void(std::span<float>)> fill,
                   DType dtype = DType::float32);
  ValueId cache(std::string name, int64_t rows, int64_t cols);
  int64_t cache_bytes() const;

  // Values and parameters from here on belong to that unit of the model.
  void begin_unit(int64_t unit) { unit_ = unit; }
  int64_t unit() const { return unit_; }
  void emit(const Node& node);
  // The nodes from `first_node` on are a layer.
  void end_layer(int64_t first_node, ValueId output) {
    layers_.push_back({{first_node, std::ssize(nodes_)}, output});
  }
  void replace_nodes_from(size_t first, const std::vector<Node>& nodes);
  // Rules run in reverse order of their adding.
  void on_backward(BackwardRule rule);
  // The rule gets the gradient of `output`, and is skipped if the loss does not depend on that.
  void on_backward(ValueId output, std::function<void(Gradients&, ValueId)> rule);

 private:
  ValueId add(Value value);
  // Adds a value with rows of its own, unless one of that storage and name is there.
  ValueId add_once(Value value);

  int64_t tokens_;
  TensorRank tensor_rank_;
  bool training_;
  DType compute_;
  std::vector<int64_t> sequence_leaves_;
  int64_t unit_ = 0;
  std::vector<Value> values_;
  std::map<std::pair<Storage, std::string>, ValueId> named_;  // those from add_once
  std::vector<Node> nodes_;
  std::vector<Parameter> parameters_;
  std::vector<Constant> constants_;
  std::vector<Layer> layers_;
  std::vector<BackwardRule> rules_;
};

}  // namespace kerf
