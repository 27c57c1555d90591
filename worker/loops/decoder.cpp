#include "worker/loops/decoder.h"

#include <cmath>
#include <utility>

#include "parallel/mpi/mpi_transport.h"
#include "worker/backend/floats.h"

namespace kerf {

Decoder::Decoder(const ModelSpec& model, Device& device, DType compute, int64_t positions,
                 int64_t most_at_once)
    : Decoder(compile_stage(model, {.units = all_units(model),
                                    .seq_len = std::min(most_at_once, positions),
                                    .training = false,
                                    .compute = compute,
                                    .generated_positions = positions}),
              device, positions, model.logit_cap()) {}

Decoder::Decoder(Program program, Device& device, int64_t positions, double logit_cap)
    : device_(device),
      positions_(positions),
      logit_cap_(static_cast<float>(logit_cap)),
      transport_(make_mpi_transport()),
      store_(device, StateLayout(program.graph.parameters()), program.graph.compute(),
             ParameterStore::Contents::weights_only),
      batch_(device, program.graph.tokens()),
      arena_(device.allocate(program.memory.all_bytes())),
      loaded_(std::move(program), {device, *transport_, Groups(*transport_), store_, {}}) {}

MicroBatch Decoder::run(std::span<const int32_t> ids) {
  const Program& program = loaded_.program();
  const MicroBatch micro = MicroBatch::alone(batch_.load(ids, next_position_), program.memory, arena_.get());
  loaded_.run(program.forward, micro);
  next_position_ += static_cast<int32_t>(ids.size());
  return micro;
}

std::span<const float> Decoder::read(std::span<const int32_t> ids) {
  ensure(!ids.empty() && next_position_ + std::ssize(ids) <= positions_, "a sequence outgrows its caches");
  // The head reads only a pass's first token, so the last token has a pass of its own.
  const int64_t earlier = std::ssize(ids) - 1;
  for (int64_t pass = 0; pass < ceil_div(earlier, batch_.most_tokens()); ++pass) {
    const Range tokens = block(earlier, batch_.most_tokens(), pass);
    run(ids.subspan(tokens.begin, tokens.size()));
  }
  const Tensor logits = loaded_.locate(loaded_.program().ports.outputs.front(), run(ids.last(1)));
  logits_.resize(logits.size());
  download_floats(device_, logits, logits_);
  if (logit_cap_ > 0) {
    for (float& logit : logits_) logit = logit_cap_ * std::tanh(logit / logit_cap_);
  }
  return logits_;
}

}  // namespace kerf
