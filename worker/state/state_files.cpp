#include "worker/state/state_files.h"

#include "checkpoint/changed_models.h"
#include "checkpoint/peft_folder.h"
#include "checkpoint/shards.h"
#include "core/error.h"
#include "model/lora.h"
#include "model/stage.h"
#include "worker/backend/floats.h"

namespace kerf {
namespace {

// Whether the host can write to the device's memory directly.
enum class Filling : uint8_t { in_place, staged };

// `fetch(piece, values)` gives any slice. Staging takes a block of rows at a time, and so adds little to the
// peak.
template <class Fetch>
void fill(State state, Device& device, const ParameterStore& store, Filling filling, const Fetch& fetch) {
  std::vector<float> values;
  const bool has_copy = state == State::weight && store.compute_copy();
  for (const Holding& piece : holdings_of(store.parameters())) {
    if (!has_state(piece.piece.tensor.update, state)) continue;
    const Holding wanted = store.layout().updated_part(piece);
    if (wanted.rows.empty()) continue;
    for (const Range rows : row_blocks_of(wanted.piece.slice)) {
      const Holding read = wanted.within(rows);
      const int64_t count = read.piece.slice.size();
      if (filling == Filling::in_place && !has_copy) {
        fetch(read.piece, std::span(store.state(state, read).row(0), count));
        continue;
      }
      values.resize(count);
      fetch(read.piece, values);
      if (has_copy) upload_floats(device, values, store.part(store.compute_copy(), read));
      if (store.keeps(state, store.layout().buckets()[store.layout().bucket_of(read)]))
        device.upload(values.data(), store.state(state, read));
    }
  }
}

void fill_from(StoredModel& source, State state, Device& device, const ParameterStore& store,
               Filling filling) {
  fill(state, device, store, filling,
       [&](const Piece& piece, std::span<float> values) { source.read(state, piece, values); });
}

}  // namespace

void load_weights(StoredModel& source, Device& device, const ParameterStore& store) {
  fill_from(source, State::weight, device, store, Filling::staged);
}

void load_state(const proto::Job& job, Device& device, const ParameterStore& store, proto::Manifest resumed) {
  const Filling filling = is_on_gpus(job.config()) ? Filling::staged : Filling::in_place;
  const auto draw = [&](const Piece& piece, std::span<float> values) {
    draw_initial_weights(piece.tensor, piece.slice, job.config().train().seed(), values);
  };
  if (job.has_resume_from()) {
    const std::unique_ptr<StoredModel> checkpoint = open_checkpoint(job.resume_from(), std::move(resumed));
    for (const State state : kAllStates) fill_from(*checkpoint, state, device, store, filling);
  } else if (job.has_weights_from()) {
    const std::unique_ptr<StoredModel> base =
        grow_vocabulary(merge_adapter(reopen_model(job.weights_from())), job.model().vocab());
    std::optional<PeftFolder> adapter;
    if (const proto::LoraConfig& lora = job.config().model().lora(); lora.has_from())
      adapter.emplace(lora.from(), without_adapter(job.model()));
    fill(State::weight, device, store, filling, [&](const Piece& piece, std::span<float> values) {
      if (!is_of_adapter(piece.tensor)) return base->read(State::weight, piece, values);
      adapter ? adapter->read(piece, values) : draw(piece, values);
    });
  } else {
    fill(State::weight, device, store, filling, draw);
  }
}

}  // namespace kerf
