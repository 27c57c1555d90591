#include <functional>
#include <ostream>

#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

void flip_bit(const fs::path& file, size_t byte) {
  std::string bytes = read_file(file);
  bytes.at(byte) ^= 1;
  write_atomically(file, bytes);
}

void flip_value(const fs::path& shard) {
  flip_bit(shard, 600);
}

void replace_in(const fs::path& file, std::string_view old, std::string_view fresh) {
  write_atomically(file, replaced(read_file(file), old, fresh));
}

void copy_over(const fs::path& from, const fs::path& to) {
  fs::copy(from, to, fs::copy_options::recursive | fs::copy_options::overwrite_existing);
}

// A run of `last` steps with a checkpoint after each, to be damaged and then taken one step further.
class Damage : public testing::Test {
 protected:
  const Workbench bench;
  const RunFolder run{bench.scratch() / "run"};
  Mesh mesh;
  Words keys;

  void start(const Mesh& layout, int last, const Words& more = {}) {
    mesh = layout;
    keys = Words{fmt::format("train.steps={}", last + 1), "checkpoint.every=1", "checkpoint.keep=99"} + more;
    bench.train("run", mesh, keys + Words{fmt::format("run.stop_after={}", last)});
  }

  // The last rank's.
  fs::path shard(int step) const { return run.checkpoint(step) / shard_name(mesh.size() - 1); }
  fs::path manifest(int step) const { return manifest_path(run.checkpoint(step)); }
  Words resuming() const { return bench.arguments("run", layout_keys(mesh) + keys); }

  void expect_undisturbed() const {
    bench.train("straight", mesh, keys);
    EXPECT_EQ(bench.results("run"), bench.results("straight"));
    for (const State state : kAllStates)
      EXPECT_TRUE(are_close(bench.state("run", state), bench.state("straight", state), 0));
  }
};

class EachDamage : public Damage, public testing::WithParamInterface<int> {};

// Each checkpoint but the first has one kind, so one launch must find them all and fall back past each.
TEST_P(EachDamage, IsNamedSetAsideAndFallenBackFrom) {
  const std::string tokenizer = KERF_SOURCE_DIR "/tests/fixtures/tokenizer";
  const Words model{"data.tokenizer=" + tokenizer, "model.vocab=~", "model.layers=2"};
  start(GetParam() == 1 ? Mesh{} : Mesh{1, 2, 2}, 13, model);
  bench.train("other", mesh, keys + Words{"train.seed=1", "run.stop_after=7"});

  std::vector<std::pair<fs::path, std::string>> wanted;  // the file, and the cause
  const auto damage = [&](const fs::path& file, const std::string& cause) {
    wanted.emplace_back(file, cause);
    return file;
  };
  const std::string foreign = "it is the shard of another rank, step or run";
  flip_value(damage(shard(2), "the values in bytes 512 to"));
  flip_bit(damage(shard(3), "its structure does not match"), fs::file_size(shard(3)) - 9);
  fs::resize_file(damage(shard(4), "it is cut short"), fs::file_size(shard(4)) / 2);
  fs::remove(damage(shard(5), "it is missing"));
  copy_over(shard(1), damage(shard(6), foreign));
  copy_over(RunFolder(bench.scratch() / "other").checkpoint(7) / shard(7).filename(),
            damage(shard(7), foreign));
  fs::resize_file(damage(manifest(8), "it is cut short"), 1000);
  replace_in(damage(manifest(9), "it does not match its checksum"), R"("samples": 63)", R"("samples": 62)");
  copy_over(run.checkpoint(1), damage(manifest(10), "it is that of step 1,").parent_path());
  flip_bit(damage(run.checkpoint(11) / "tokenizer.json", "it does not match its checksum"), 100);
  fs::resize_file(damage(shard(12), "it is cut short"), 0);
  if (mesh.size() == 1) {
    copy_over(RunFolder(bench.scratch() / "other").checkpoint(1) / shard_name(0), damage(shard(13), foreign));
  } else {  // swapped with the other replica's
    const fs::path twin = damage(run.checkpoint(13) / shard_name(mesh.size() - 2), foreign);
    const std::string bytes = read_file(twin);
    fs::rename(shard(13), twin);
    write_atomically(shard(13), bytes);
  }

  const Outcome verified = run_kerf(1, {"inspect", run.root(), "--verify"});
  EXPECT_EQ(verified.status, 2);
  EXPECT_THAT(verified.out, HasSubstr("step-00000001: no damage"));
  EXPECT_THAT(run.set_aside_checkpoints(), IsEmpty());

  EXPECT_THAT(bench.train("run", mesh, keys), HasSubstr("resuming after step 1 "));
  const std::string log = read_file(run.log());
  for (const auto& [file, cause] : wanted) {
    const std::string message = file.string() + " is damaged: " + cause;
    EXPECT_THAT(verified.err, HasSubstr(message));
    EXPECT_THAT(log, HasSubstr("damage  " + message));
    EXPECT_TRUE(fs::exists(manifest_path(run.aside() / (file.parent_path().filename() += ".damaged"))));
  }
  expect_undisturbed();
  const Outcome after = run_kerf(1, {"inspect", run.root(), "--verify"});
  EXPECT_EQ(after.status, 0) << after.err;
  EXPECT_THAT(after.out, HasSubstr("step-00000013.damaged: set aside"));
}

INSTANTIATE_TEST_SUITE_P(Ranks, EachDamage, testing::Values(1, 4), testing::PrintToStringParamName());

TEST_F(Damage, InEveryCheckpointStopsThisLaunchAndTheNext) {
  start({1, 2, 1}, 2);
  flip_value(shard(1));
  flip_value(shard(2));
  expect_one_error(run_kerf(2, resuming()), 2, shard(1).string() + " is damaged");
  expect_one_error(run_kerf(2, resuming()), 2, "has no usable checkpoint left");
  ASSERT_EQ(run.set_aside_checkpoints().size(), 2);

  fs::rename(run.set_aside_checkpoints().front(), run.checkpoint(1));
  flip_value(shard(1));
  EXPECT_THAT(bench.train("run", mesh, keys), HasSubstr("resuming after step 1 "));
  expect_undisturbed();
}

TEST_F(Damage, InAFinishedRunIsFoundEachTimeAndOverwritesNothing) {
  start({}, 1);
  bench.train("run", mesh, keys);
  for (int time = 0; time < 2; ++time) {
    flip_value(shard(2));
    EXPECT_THAT(bench.train("run", mesh, keys), HasSubstr("resuming after step 1 "));
  }
  EXPECT_THAT(run.set_aside_checkpoints(),
              ElementsAre(run.aside() / "step-00000002.2.damaged", run.aside() / "step-00000002.damaged"));
  expect_undisturbed();
}

TEST_F(Damage, FailsWhatOnlyReadsTheRunAndMovesNothing) {
  start({}, 2);
  flip_value(shard(2));
  for (const Words& command :
       {Words{"eval", run.root(), "--data", bench.scratch() / "train.bin", "--seq-len", "20"},
        Words{"generate", run.root(), "--ids", "1,2", "--max-tokens", "2"},
        Words{"export", run.root(), "--out", bench.scratch() / "out"},
        Words{"inspect", run.checkpoint(2), "--verify"},
        bench.arguments("tuned", {"model.from=" + run.root().string()})}) {
    const Outcome outcome = run_kerf(1, command);
    EXPECT_EQ(outcome.status, 2) << command.front();
    EXPECT_THAT(outcome.err, HasSubstr(shard(2).string() + " is damaged")) << command.front();
  }
  EXPECT_EQ(run.newest_checkpoint(), run.checkpoint(2));
}

TEST_F(Damage, IsNotWhatANewerFormatOrAFailedOpenIs) {
  start({}, 2);
  replace_in(manifest(2), R"("format_version": 3)", R"("format_version": 4)");
  expect_one_error(run_kerf(1, resuming()), 2, "has format version 4, and this kerf reads up to version 3");
  replace_in(manifest(2), R"("format_version": 4)", R"("format_version": 3)");
  // Root may read anything, but nobody can follow this link.
  fs::remove(shard(2));
  fs::create_symlink(shard(2), shard(2));
  expect_one_error(run_kerf(1, resuming()), 2, "cannot read " + shard(2).string());
  EXPECT_THAT(run.set_aside_checkpoints(), IsEmpty());
}

TEST_F(Damage, ThatOnlyOneHostSeesMovesNothing) {
  start({1, 2, 1}, 2);
  // The same relative path leads rank 1 to the same lock, but to a stale copy of the rest.
  const fs::path stale = bench.scratch() / "stale";
  fs::create_directory(stale);
  copy_over(run.root(), stale / "run");
  fs::remove(stale / "run/.lock");
  fs::create_symlink(run.root() / ".lock", stale / "run/.lock");
  fs::remove(RunFolder(stale / "run").checkpoint(2) / shard_name(1));
  const std::string enter = R"(cd "$0"; [ "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}" = 1 ] && cd stale; exec "$@")";
  const Words command = launcher(2) + Words{"sh", "-c", enter, bench.scratch().path(), KERF_BINARY} +
                        resuming() + Words{"run.dir=run"};
  expect_one_error(Process(command).wait(), 2, "but rank 0 reads it whole");
  EXPECT_THAT(run.set_aside_checkpoints(), IsEmpty());
}

TEST_F(Damage, InTheIndexIsNamedButCostsNoCheckpoint) {
  start({}, 1);
  flip_bit(run.checkpoint(1) / kIndexName, 100);
  EXPECT_THAT(run_kerf(1, {"inspect", run.root(), "--verify"}).err, HasSubstr("tensors.hdf5 is damaged"));
  EXPECT_THAT(bench.train("run", mesh, keys),
              AllOf(HasSubstr("resuming after step 1 "), Not(HasSubstr("damage"))));
}

TEST(Inspect, SaysWhatEachKindOfModelHolds) {
  const Workbench bench;
  bench.train("run", {}, {"checkpoint.every=2"});
  bench.scratch().write("run/checkpoints/step-00000004/rank-00000.h5", "12345");
  const auto inspect = [](const std::string& model) {
    const Outcome outcome = run_kerf(1, {"inspect", model, "--verify"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  };
  EXPECT_THAT(inspect(bench.scratch() / "run"),
              AllOf(HasSubstr("step 2, after 14 samples"), HasSubstr("step 3, after 21 samples"),
                    HasSubstr("step-00000004: no manifest, 5 B"), HasSubstr("3 layers of width 24")));
  EXPECT_THAT(inspect(bench.scratch() / "run/checkpoints/step-00000002/"),
              testing::ContainsRegex(R"(in 1 shard; format version 3.*embedding.weight +\[53, 24\])"));
  EXPECT_THAT(inspect(KERF_SOURCE_DIR "/tests/fixtures/llama/model"),
              AllOf(HasSubstr("a Hugging Face model"), HasSubstr("every weight can be read")));
  expect_one_error(run_kerf(1, {"inspect", bench.scratch().path()}), 2, "holds no model");
}

}  // namespace
}  // namespace kerf::test
