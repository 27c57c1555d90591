#include "worker/loops/decoder.h"

#include <cmath>
#include <ranges>
#include <set>
#include <utility>

#include "parallel/mpi/mpi_transport.h"
#include "worker/backend/floats.h"

namespace kerf {

namespace {

std::vector<int64_t> rooms_for(const ModelSpec& model, int64_t positions) {
  std::set<int64_t> rooms{positions};
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    const proto::RopeConfig rope = layer_of(model, layer).rope();
    if (rope.scaling() == proto::ROPE_SCALING_LONGROPE)
      rooms.insert(std::min<int64_t>(positions, rope.original_positions()));
  }
  return {rooms.begin(), rooms.end()};
}

std::vector<Program> decoding_programs(const ModelSpec& model, DType compute, int64_t positions,
                                       int64_t most_at_once) {
  std::vector<Program> programs;
  for (const int64_t room : rooms_for(model, positions)) {
    programs.push_back(compile_stage(model, {.units = all_units(model),
                                             .seq_len = std::min(most_at_once, room),
                                             .training = false,
                                             .compute = compute,
                                             .generated_positions = room}));
  }
  return programs;
}

}  // namespace

Decoder::Decoder(const ModelSpec& model, Device& device, DType compute, int64_t positions,
                 int64_t most_at_once)
    : Decoder(decoding_programs(model, compute, positions, most_at_once), device, rooms_for(model, positions),
              model.logit_cap()) {}

Decoder::Decoder(std::vector<Program> programs, Device& device, std::vector<int64_t> rooms, double logit_cap)
    : device_(device),
      rooms_(std::move(rooms)),
      logit_cap_(static_cast<float>(logit_cap)),
      transport_(make_mpi_transport()),
      store_(device, StateLayout(programs.back().graph.parameters()), programs.back().graph.compute(),
             ParameterStore::Contents::weights_only),
      batch_(device, programs.back().graph.tokens()),
      arena_(device.allocate(std::ranges::max(programs | std::views::transform([](const Program& program) {
                                                return program.memory.all_bytes();
                                              })))) {
  for (Program& program : programs)
    loaded_.emplace_back(std::move(program), Runtime{device, *transport_, Groups(*transport_), store_, {}});
}

LoadedProgram& Decoder::program_for(int64_t tokens) {
  ensure(tokens <= rooms_.back(), "a sequence outgrows its caches");
  return loaded_[std::ranges::lower_bound(rooms_, tokens) - rooms_.begin()];
}

MicroBatch Decoder::run(LoadedProgram& loaded, std::span<const int32_t> ids, int64_t first_position) {
  const Program& program = loaded.program();
  const MicroBatch micro =
      MicroBatch::alone(batch_.load(ids, static_cast<int32_t>(first_position)), program.memory, arena_.get());
  loaded.run(program.forward, micro);
  return micro;
}

std::span<const float> Decoder::read(std::span<const int32_t> ids) {
  ensure(!ids.empty(), "a decoder is given no token");
  const int64_t before = std::ssize(sequence_);
  LoadedProgram& loaded = program_for(before + std::ssize(ids));
  sequence_.insert(sequence_.end(), ids.begin(), ids.end());
  // The head reads only a pass's first token, so the last token has a pass of its own.
  const Range earlier{&loaded == &program_for(before) ? before : 0, std::ssize(sequence_) - 1};
  const int64_t at_once = loaded.program().graph.tokens();
  for (int64_t pass = 0; pass < ceil_div(earlier.size(), at_once); ++pass) {
    const Range tokens = block(earlier.size(), at_once, pass).shifted(earlier.begin);
    run(loaded, std::span(sequence_).subspan(tokens.begin, tokens.size()), tokens.begin);
  }
  const Tensor logits =
      loaded.locate(loaded.program().ports.outputs.front(), run(loaded, ids.last(1), earlier.end));
  logits_.resize(logits.size());
  download_floats(device_, logits, logits_);
  if (logit_cap_ > 0) {
    for (float& logit : logits_) logit = logit_cap_ * std::tanh(logit / logit_cap_);
  }
  return logits_;
}

}  // namespace kerf
