#include <regex>

#include "coordinator/config/foreign_names.h"
#include "coordinator/config/keys.h"
#include "tests/support/working_folder.h"

// What a user of other trainers tries first.
namespace kerf::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Habits : public testing::Test {
 protected:
  const WorkingFolder cwd;

  Outcome with(const Words& environment, const Words& arguments) const {
    return Process(Words{"env", "-u", "HF_HUB_CACHE", "-u", "HUGGINGFACE_HUB_CACHE"} + environment +
                   cwd.command(arguments))
        .wait();
  }

  Outcome with_cache(const Words& arguments) const { return with({"HF_HOME=" + cwd / "home"}, arguments); }
};

TEST_F(Habits, AModelAndATokenizerComeFromTheHubsCacheByName) {
  const std::string snapshot = "home/hub/models--lab--tiny/snapshots/abc123";
  cwd.write_tokenizer("words", false);
  cwd.make_base(snapshot, {"data.tokenizer=words"});
  cwd.write("home/hub/models--lab--tiny/refs/main", "abc123");
  for (const Words& arguments : std::vector<Words>{
           {"train", "lab/tiny", "data.train=book.jsonl", "train.steps=1", "model.lora.rank=2"},
           {"train", "lab/tiny", "data.train=book.jsonl", "train.steps=2", "model.lora.rank=2"},
           {"export", "runs/tiny", "--adapter", "--out", "adapter", "--dtype", "bf16"},
           {"train", "run.yaml", "data.tokenizer=lab/tiny@abc123", "train.steps=1", "train.dtype=fp32"},
           {"prepare", "book.jsonl", "--tokenizer", "lab/tiny", "--out", "ids"},
           {"generate", "lab/tiny", "--prompt", "a", "--max-tokens", "1"}}) {
    const Outcome outcome = with_cache(arguments);
    EXPECT_EQ(outcome.status, 0) << arguments[0] << outcome.err;
  }
  EXPECT_EQ(cwd.json("adapter/adapter_config.json").at("base_model_name_or_path"), "lab/tiny");
  expect_one_error(with_cache({"inspect", "lab/other@v2"}), 2, "hf download lab/other --revision v2");
  expect_one_error(with_cache({"train", "run.yaml", "run.dir=new", "data.tokenizer=lab/other"}), 2,
                   "hf download lab/other");

  // Without its tokenizer, text would be read as bytes.
  fs::remove(cwd / (snapshot + "/tokenizer.json"));
  const Words training{"train", "lab/tiny", "data.train=book.jsonl", "run.dir=new"};
  expect_one_error(with_cache(training), 2, "get the rest with: hf download lab/tiny");
  fs::remove(cwd / (snapshot + "/model.safetensors"));
  expect_one_error(with_cache(training), 2, "get the rest with: hf download lab/tiny");
  EXPECT_EQ(with_cache({"plan", "lab/tiny", "--cluster", "dgx-h200", "--ranks", "1", "run.dir=new"}).status,
            0);
}

TEST_F(Habits, APlanNeedsOnlyAConfigJsonAndGivesItsCost) {
  cwd.write("llama/config.json", R"({"model_type": "llama"})");
  cwd.write("7b.json", R"({"model_type": "llama"})");
  const Words flags{"--cluster",        "dgx-b200",       "--ranks",          "16",
                    "train.tokens=10B", "train.batch=64", "data.seq_len=2048"};
  for (const char* model : {"llama", "llama/config.json", "7b.json"}) {
    const auto plan = nlohmann::json::parse(cwd.run(Words{"plan", model, "--json"} + flags));
    const double step = plan.at("step_seconds");
    EXPECT_EQ(plan.at("parameters"), 6'738'415'616);
    EXPECT_NEAR(plan.at("peak_share").get<double>(),
                plan.at("step_flops").get<double>() / step / (16 * 2.25e15), 1e-9);
    EXPECT_NEAR(plan.at("gpu_hours").get<double>(), 76'294 * step * 16 / 3600, 1e-6);
  }
  EXPECT_THAT(
      cwd.run(Words{"plan", "llama"} + flags),
      AllOf(HasSubstr("% MFU"), HasSubstr(" a GPU"), HasSubstr("GPU-hours, for 10.0B tokens"),
            HasSubstr("data sheets for dgx-b200"), HasSubstr("in host memory"),
            testing::ContainsRegex("\nlaunch  mpirun -np 16 --hostfile hosts [^\n]* train llama [^\n]*\n$")));
}

TEST_F(Habits, AConfigJsonGivesAShapeWithNewWeightsAndTheTokenizerBesideIt) {
  cwd.write_tokenizer("words", false);
  cwd.make_base("base", {"data.tokenizer=words", "model.preset=gemma3"});
  cwd.run({"train", "base/config.json", "data.train=book.jsonl", "train.steps=1", "model.layers=2"});
  cwd.run({"export", "runs/base", "--out", "deeper"});
  EXPECT_EQ(cwd.json("deeper/config.json").at("num_hidden_layers"), 2);
  EXPECT_EQ(cwd.json("deeper/config.json").at("model_type"), "gemma3_text");
  EXPECT_EQ(cwd.json("deeper/tokenizer.json").at("added_tokens").size(), 2);
}

TEST_F(Habits, TextIsRefusedForALargeVocabularyThatWasSavedWithoutItsTokenizer) {
  cwd.make_base("base", {"model.vocab=1000"});
  for (const char* name : {"base/tokenizer.json", "base/tokenizer_config.json"}) fs::remove(cwd / name);
  cwd.expect_refusal({"model.from=base"}, "1000 ids are too many to be bytes");
  cwd.train({"model.from=base", "data.tokenizer=bytes", "train.steps=1"});
}

TEST_F(Habits, APlansCommandTrainsOnItsLayout) {
  const std::string report = cwd.run(
      {"plan", "run.yaml", "--ranks", "2", "parallel.data=~", "parallel.tensor=~", "run.dir=it's a run"});
  std::smatch launch;
  ASSERT_TRUE(std::regex_search(report, launch, std::regex("launch  mpirun -np 2 --bind-to none kerf (.*)")));
  const Outcome trained = Process(Words{"env", "-C", cwd.path()} + launcher(2) +
                                  Words{"sh", "-c", "exec \"$0\" " + launch[1].str(), KERF_BINARY})
                              .wait();
  ASSERT_EQ(trained.status, 0) << trained.err;
  const size_t layout = report.find("layout  ");
  EXPECT_THAT(read_file(cwd / "it's a run/coordinator.log"),
              AllOf(HasSubstr(report.substr(layout, 62)), HasSubstr("pinned by the config")));
}

TEST_F(Habits, GlobsReadFilesInOrderAndNeverTheRunsOwn) {
  for (const char* name :
       {"parts/b.txt", "parts/a.txt", "parts/deep/c.txt", "parts/.hidden.txt", "parts/d.md"})
    cwd.write(name, name);
  const auto ids_of = [&](const Words& inputs) {
    cwd.run(Words{"prepare", "--out", "ids"} + inputs);
    return read_file(cwd / "ids.bin");
  };
  EXPECT_EQ(ids_of({"parts/*.txt"}), ids_of({"parts/a.txt", "parts/b.txt"}));
  EXPECT_EQ(ids_of({"./par?s/**/[ac].txt"}), ids_of({"parts/a.txt", "parts/deep/c.txt"}));
  EXPECT_EQ(ids_of({"parts/**"}), ids_of({"parts"}));
  cwd.write("elsewhere/e.text", "behind a link");
  fs::create_directory_symlink("../elsewhere", cwd / "parts/linked");
  EXPECT_EQ(ids_of({"parts/**/*.text"}), ids_of({"elsewhere"}));
  fs::create_directory_symlink("..", cwd / "parts/deep/circle");
  expect_one_error(cwd.kerf({"prepare", "parts/**/*.text", "--out", "ids"}), 2, "a folder that holds it");
  fs::remove(cwd / "parts/deep/circle");
  cwd.write("odd[1].txt", "a name, and no glob");
  cwd.write("odd1.txt", "another");
  EXPECT_NE(ids_of({"odd[1].txt"}), ids_of({"odd1.txt"}));
  EXPECT_THAT(cwd.train({"data.train=parts/**/*.txt", "data.validation=parts/b.*", "data.seq_len=8"}),
              HasSubstr("as they are validation data: b.txt"));
  cwd.expect_refusal({"data.train=parts/*.csv"}, "no data file matches parts/*.csv");
  cwd.expect_refusal({"data.train=**/*.jsonl"}, "run.dir=runs/run lies within reach of");
  cwd.train({"data.train=*.jsonl", "run.dir=beside"});
}

TEST_F(Habits, AMistakeGetsOneLineWithWhatToWrite) {
  for (const auto& [arguments, words] : std::vector<std::pair<Words, std::string>>{
           {{"trian", "run.yaml"}, "did you mean kerf train?"},
           {{"run.yaml"}, "did you mean kerf train run.yaml?"},
           {{"export", "m", "--output", "x"}, "did you mean --out?"},
           {{"train", "run.yaml", "--learning-rate", "1"}, "in kerf that is optimizer.lr"},
           {{"train", "run.yaml", "validation.dataset_path=x"}, "in kerf that is data.validation"},
           {{"train", "run.yaml", "optimizer.name=x"}, "in kerf that is optimizer.kind"},
           {{"train", "run.yaml", "-np", "2"}, "as in mpirun -np 8 kerf train"},
           {{"train", "titan.toml"}, "is TOML"},
           {{"train", "model.params=1M"}, "must come before it"},
           {{"train", "run.yaml", "data.train=lab/corpus"}, "a data set on the Hub"},
           {{"train", "run.yaml", "max_steps=1"}, "unknown key max_steps; in kerf that is train.steps"},
           {{"train", "run.yaml", "parallelism.tensor_parallel_degree=2"},
            "unknown key parallelism.tensor_parallel_degree; in kerf that is parallel.tensor"}}) {
    const Outcome outcome = cwd.kerf(arguments);
    expect_one_error(outcome, 2, words);
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1);
  }
  cwd.train();
  cwd.expect_refusal({"model.bias=true"}, "model.bias=true gives model.qkv_bias=true, but the checkpoint");
  cwd.expect_refusal({"model.preset=gptj"}, "model.preset=gptj gives model.");
}

TEST(ForeignNames, AreEachGivenOnceAndLeadToKeysThatExist) {
  const std::vector<ConfigKey> keys = config_keys();
  std::set<std::string> seen;
  for (const auto& [theirs, ours, remark] : foreign_names()) {
    EXPECT_TRUE(ours.empty() || std::ranges::count(keys, ours, &ConfigKey::name) == 1) << ours;
    std::istringstream names{std::string(theirs)};
    for (std::string name; names >> name;) EXPECT_TRUE(seen.insert(name).second) << name;
  }
}

TEST_F(Habits, OneProcessWorksInAnAllocationAndAForeignLauncherIsRefused) {
  const Words shell{"SLURM_STEP_NUM_TASKS=8", "SLURM_PROCID=0", "PMIX_RANK=0", "SLURM_TASK_PID=1"};
  for (const Words& arguments :
       std::vector<Words>{{"--version"}, {"plan", "run.yaml"}, {"prepare", "book.jsonl", "--out", "ids"}})
    EXPECT_EQ(with(shell, arguments).status, 0) << arguments[0];
  EXPECT_THAT(with({"SLURM_NTASKS=8"}, {"train", "run.yaml", "run.dir=alone"}).out,
              HasSubstr("the Slurm job has 8 tasks"));

  // Of those that have the variables of `srun --pty`, only the user's shell has a terminal.
  const Words training{"train", "run.yaml"};
  const Words in_step{"env",
                      "-C",
                      cwd.path(),
                      "SLURM_STEP_NUM_TASKS=8",
                      "SLURM_PTY_PORT=1",
                      std::string("KERF=") + KERF_BINARY};
  EXPECT_EQ(Process(in_step + Words{"script", "-qec", "$KERF train run.yaml run.dir=typed", "/dev/null"})
                .wait()
                .status,
            0);
  expect_one_error(Process(in_step + Words{"setsid", "-w", KERF_BINARY} + training).wait(), 2,
                   "started 8 processes");
  expect_one_error(with({"MASTER_ADDR=localhost", "WORLD_SIZE=2", "RANK=0"}, training), 2,
                   "started 2 processes");
  expect_one_error(with({"SLURM_STEP_NUM_TASKS=8"}, training), 2, "srun --mpi=none started 8 processes");
  expect_one_error(with({"TORCHELASTIC_RUN_ID=x", "WORLD_SIZE=2", "RANK=0"}, training), 2,
                   "torchrun, or whatever set WORLD_SIZE, started 2");
  if (has_open_mpi())
    expect_one_error(with({"MPI_LOCALNRANKS=2", "PMI_SIZE=2", "PMI_RANK=0"}, training), 2,
                     "MPICH's mpiexec started 2 processes, but kerf is linked with Open MPI");
  EXPECT_FALSE(fs::exists(cwd / "runs/run"));
}

}  // namespace
}  // namespace kerf::test
