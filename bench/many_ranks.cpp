// What a save and a restore cost a rank in a job of very many. One process writes every rank's file, and
// joins their reports as the ranks would. Usage: kerf_bench_many_ranks FOLDER RANKS...
#include <fmt/format.h>

#include <span>

#include "checkpoint/manifest.h"
#include "checkpoint/shard_runs.h"
#include "checkpoint/shards.h"
#include "core/error.h"
#include "core/stopwatch.h"
#include "core/units.h"
#include "model/sizing.h"
#include "model/stage.h"
#include "model/state/ownership.h"

namespace kerf {
namespace {

// Narrow, but with so many rows that every rank has some of each layer.
ModelSpec tall_model() {
  ModelSpec model;
  model.set_layers(16);
  model.set_width(16);
  model.set_heads(512);
  model.set_head_dim(16);
  model.set_ffn_width(8192);
  model.set_vocab(32768);
  model.set_max_positions(16);
  return size_model(model);
}

std::vector<float> values_of(const Piece& piece) {
  std::vector<float> values(piece.slice.size());
  draw_initial_weights(piece.tensor, piece.slice, 1, values);
  return values;
}

proto::Manifest write_file(const fs::path& folder, int rank, std::span<const Holding> owned) {
  ShardWriter writer(folder, rank);
  for (const State state : kAllStates) {
    for (const Holding& holding : owned) writer.write(state, holding.piece, values_of(holding.piece));
  }
  return writer.finish();
}

// Returns the seconds on the longest path up the tree.
double join_up_a_tree(std::vector<proto::Manifest>& parts) {
  std::vector<double> ready(parts.size());
  for (size_t distance = 1; distance < parts.size(); distance *= 2) {
    for (size_t rank = 0; rank + distance < parts.size(); rank += 2 * distance) {
      const Stopwatch stopwatch;
      proto::Manifest later;
      ensure(later.ParseFromString(parts[rank + distance].SerializeAsString()), "a message is unreadable");
      join_shards(parts[rank], later);
      ready[rank] = std::max(ready[rank], ready[rank + distance]) + stopwatch.seconds();
      proto::Manifest().Swap(&parts[rank + distance]);
    }
  }
  return ready.front();
}

void restore(const fs::path& folder, const std::string& broadcast, std::span<const Holding> owned) {
  proto::Manifest manifest;
  ensure(manifest.ParseFromString(broadcast), "a message is unreadable");
  const auto checkpoint = open_checkpoint(folder, std::move(manifest));
  for (const State state : kAllStates) {
    for (const Holding& holding : owned) {
      std::vector<float> values(holding.piece.slice.size());
      checkpoint->read(state, holding.piece, values);
      ensure(values == values_of(holding.piece), "{} came back changed", holding.piece.tensor.name);
    }
  }
}

template <class Work>
std::string timed(const Work& work) {
  const Stopwatch stopwatch;
  work();
  return format_seconds(stopwatch.seconds());
}

void simulate(const fs::path& folder, int ranks) {
  const ModelSpec model = tall_model();
  const int copies = ranks / 4;
  const Partition partition{{2, 2, copies, 1, copies}, {{0, 9}, {9, 18}}, false, copies};
  ensure(fs::create_directories(folder), "{} is there already", folder.string());
  std::vector<proto::Manifest> parts(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    parts[rank] = write_file(folder, rank, find_ownership(model, partition, rank).owned);
  const double joining = join_up_a_tree(parts);

  proto::Manifest& manifest = parts.front();
  *manifest.mutable_model() = model;
  manifest.mutable_progress()->set_step(1);
  manifest.mutable_progress()->set_samples(1);
  const std::string commit = timed([&] { commit_manifest(folder, manifest); });
  const std::string reading = timed([&] { manifest = read_manifest(folder); });
  const std::string broadcast = manifest.SerializeAsString();
  const Ownership first = find_ownership(model, partition, 0);
  fmt::print("| {} | {} | {} | {} | {} | {} | {} |\n", ranks, format_count(count_slices(manifest)),
             format_bytes(static_cast<int64_t>(fs::file_size(manifest_path(folder)))),
             format_seconds(joining), commit, reading,
             timed([&] { restore(folder, broadcast, first.owned); }));
  fs::remove_all(folder);
}

}  // namespace
}  // namespace kerf

int main(int count, char** arguments) try {
  const std::span words(arguments, count);
  kerf::ensure(count > 2, "usage: kerf_bench_many_ranks FOLDER RANKS...");
  fmt::print(
      "| Ranks | Slices | Manifest | Joining reports | Commit | Reading the manifest | A rank's restore |\n");
  for (const char* ranks : words.subspan(2))
    kerf::simulate(kerf::fs::path(words[1]) / ranks, std::stoi(ranks));
} catch (const std::exception& failure) {
  fmt::print(stderr, "{}\n", failure.what());
  return 1;
}
