#include <sstream>

#include "coordinator/config/keys.h"
#include "tests/support/runs.h"

// What kerf says of itself: help, version, the config reference, completion and the examples.
namespace kerf::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Words lines_in(const std::string& text) {
  Words lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

TEST(Help, OfEachCommandEndsWithAnExample) {
  const Words commands = lines_in(run_kerf(1, {"--complete", ""}).out);
  EXPECT_THAT(commands, testing::IsSupersetOf(
                            {"train", "plan", "prepare", "eval", "generate", "export", "inspect", "report"}));
  for (const std::string& command : commands)
    EXPECT_THAT(run_kerf(1, {command, "--help"}).out,
                testing::ContainsRegex("Example:\n  .*kerf " + command + " "));
}

TEST(Help, NamesTheCommitAndTheBackEnds) {
  const Outcome version = run_kerf(2, {"--version"}, {"KERF_CUDA_PLUGIN=/absent.so"});
  EXPECT_THAT(
      lines_in(version.out),
      ElementsAre(testing::StartsWith("kerf "), testing::ContainsRegex("^commit: ([0-9a-f]{40}|unknown)"),
                  "back ends: cpu", HasSubstr("does not load"), testing::ContainsRegex("^mpi: .*[0-9]")));
}

TEST(ConfigReference, ExplainsEveryKeyAndIsTheOneInTheDocs) {
  for (const ConfigKey& key : config_keys()) EXPECT_NE(key.meaning, "") << key.name;
  EXPECT_EQ(read_file(KERF_SOURCE_DIR "/docs/config-keys.md"), run_kerf(1, {"config", "--markdown"}).out)
      << "run: kerf config --markdown > docs/config-keys.md";
  const std::string schedules = run_kerf(1, {"config", "schedule"}).out;
  for (const char* part : {"optimizer.schedule\n", "Default: cosine", "parallel.schedule\n", "zero_bubble"})
    EXPECT_THAT(schedules, HasSubstr(part));
  expect_one_error(run_kerf(1, {"config", "train.stepz"}), 2, "did you mean train.steps?");
}

// What bash offers at the end of a line, which it has cut into those words.
Words offered(const std::string& line, const Words& words) {
  const char* completion = KERF_SOURCE_DIR "/deploy/completion.bash";
  const char* script = R"(source "$0"; compopt() { :; }; COMP_LINE=$1 COMP_POINT=${#1}; kerf=$2; shift 2
    COMP_WORDS=(kerf "$@") COMP_CWORD=$#; last=${COMP_WORDS[-1]}; _kerf "$kerf" "${last#=}"
    for word in "${COMPREPLY[@]}"; do echo "$word"; done)";
  return lines_in(Process(Words{"bash", "-c", script, completion, line, KERF_BINARY} + words).wait().out);
}

TEST(Completion, OffersCommandsFlagsKeysAndWords) {
  EXPECT_THAT(offered("kerf p", {"p"}), ElementsAre("plan", "prepare"));
  EXPECT_THAT(offered("kerf export m --dt", {"export", "m", "--dt"}), ElementsAre("--dtype"));
  EXPECT_THAT(offered("kerf export m --dtype b", {"export", "m", "--dtype", "b"}),
              ElementsAre("bf16", "bfloat16"));
  EXPECT_THAT(offered("kerf train c opt", {"train", "c", "opt"}), ElementsAre("optimizer."));
  EXPECT_THAT(offered("kerf train c train.device=c", {"train", "c", "train.device", "=", "c"}),
              ElementsAre("cpu", "cuda"));
  EXPECT_THAT(offered("kerf train opt", {"train", "opt"}), testing::IsEmpty()) << "so bash offers files";
}

TEST(Examples, AllPlanAtTheSizesThatTheyClaim) {
  struct Example {
    Words arguments;
    double parameters;
  };
  const std::string llama = "model.from=" KERF_SOURCE_DIR "/tests/fixtures/llama/model";
  const Words here{"model.vocab=257",        "parallel.tensor=1", "parallel.data=1",
                   "parallel.micro_batch=1", "--ranks",           "2"};
  const std::map<std::string, Example> examples{
      {"quickstart.yaml", {here, 0.9e6}},
      {"shakespeare.yaml", {here, 0.92e6}},
      {"laptop.yaml", {{"--ranks", "1"}, 5e6}},
      {"continued.yaml", {{llama, "data.seq_len=16", "--ranks", "1", "--cluster", "dgx-a100"}, 0}},
      {"fine-tuning.yaml", {{llama, "--ranks", "1", "--cluster", "dgx-a100"}, 0}},
      {"lora.yaml", {{llama, "--ranks", "1", "--cluster", "dgx-a100"}, 0}},
      {"gpt2-124m.yaml", {{"--ranks", "8", "--cluster", "dgx-a100"}, 124e6}},
      {"experts.yaml", {{"--ranks", "8", "--cluster", "dgx-h100"}, 7e9}},
      {"8b-one-node.yaml", {{"--ranks", "8", "--cluster", "dgx-h100"}, 8e9}},
      {"70b-64-gpus.yaml", {{"--ranks", "64", "--cluster", "dgx-h100"}, 70.5e9}}};
  for (const auto& file : fs::directory_iterator(KERF_SOURCE_DIR "/deploy/examples")) {
    const auto& [arguments, parameters] = examples.at(file.path().filename());
    const Outcome planned = run_kerf(1, Words{"plan", file.path(), "--json"} + arguments);
    ASSERT_EQ(planned.status, 0) << file << planned.err;
    if (parameters == 0) continue;
    EXPECT_NEAR(nlohmann::json::parse(planned.out).at("parameters").get<double>() / parameters, 1, 0.05)
        << file;
  }
}

}  // namespace
}  // namespace kerf::test
