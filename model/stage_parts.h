#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/slices.h"
#include "model/stage.h"

namespace kerf {

// Attention or a feed-forward network, in two halves, so that a parallel block can join both first matmuls.
struct Branch {
  std::vector<Piece> first_matmul;  // experts have none, and `finish` takes their input
  // From that matmul's result to the branch's partial output.
  std::function<ValueId(ValueId)> finish;
  // The last matmul's site if it has a bias, which is added after the all-reduce; otherwise empty.
  std::string biased_output;
};

// A stage's graph while it is built, and the parameters and inputs that its layers ask for. A name is that of
// a site, such as layers.3.q; its tensors are that with .weight and .bias.
struct StageParts {
  const ModelSpec& model;
  StageOptions options;
  Slices slices;
  Graph graph;
  Placement stream;  // of the residual stream: same, or split_tokens

  StageParts(const ModelSpec& spec, const StageOptions& stage);

  // `spread` multiplies model.init_std.
  LogicalTensor matrix(const std::string& name, int64_t outputs, int64_t inputs, double spread = 1) const;
  // The outputs of a matrix that this rank holds.
  Piece rows(const std::string& name, int64_t outputs, int64_t inputs, Range held, double spread = 1) const;

  ValueId parameter(Parameter wanted);
  ValueId whole(const LogicalTensor& tensor, Placement placement);
  // A layer's matrices that multiply its activations, which are the ones that Muon takes.
  ValueId projection(Parameter wanted);
  // Rows of several projections as one, so that one matmul serves them all; and the biases of such rows.
  ValueId stacked(const std::string& name, std::vector<Piece> pieces);
  ValueId bias_of(const std::string& name, std::vector<Piece> pieces,
                  Placement placement = Placement::split_rows, bool is_spread = false);
  // These are kNoValue if the model's norms have no gains.
  ValueId gain(const std::string& name, int64_t size, Placement placement, double initial = 1);
  ValueId split_gain(const std::string& name, int64_t size, Range held);
  // A norm of the residual stream or of a branch's output, as the model has them.
  NormKind stream_norm(const std::string& name, double initial_gain = 1);

  // x times a matrix from `parameter`, with the adapters of those of its pieces that have one.
  ValueId multiply(ValueId x, ValueId weight, const std::string& name);
  // A branch's first half on a shared x, and both halves.
  ValueId first_matmul(const std::vector<Piece>& pieces, ValueId x, const std::string& name) {
    return pieces.empty() ? x : multiply(x, stacked(name, pieces), name);
  }
  ValueId apply(const Branch& branch, ValueId x, const std::string& name) {
    return branch.finish(first_matmul(branch.first_matmul, x, name));
  }

  // A branch's last matmul, back to the stream's width. Each rank has some of the inputs, so it is partial.
  Piece output_columns(const std::string& name, int64_t inputs, Range held) const;
  ValueId project_out(ValueId x, const std::string& name, int64_t inputs, Range held);

  // None unless the graph trains.
  Dropout dropout(const std::string& site, double rate) const;
  Terms with_dropout(Terms terms, const std::string& site, double rate);
  ValueId noise_for(const Dropout& dropout);

  // The rows of a batch input for which this rank has the stream.
  ValueId for_stream(ValueId input);
  ValueId positions() { return graph.batch_input("positions", BatchColumns::kPosition); }
  int64_t most_positions() const { return std::max(options.seq_len, options.generated_positions); }
};

}  // namespace kerf
