#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/launch.h"

namespace kerf::test {

// A tokenizer.json whose ids 0 to 255 are bytes, 256 is <s> and 257 is </s>.
nlohmann::json byte_level_json(bool adds_bos);

// A working folder in which kerf is run as a user would, with relative paths and few keys. It starts with
// run.yaml, for a tiny model of 20 steps in runs/run, and that config's book.jsonl.
class WorkingFolder : public Scratch {
 public:
  WorkingFolder();

  Words command(const Words& arguments, int ranks = 1) const;
  Outcome kerf(const Words& arguments) const { return Process(command(arguments)).wait(); }
  // These throw unless it succeeds, and return its standard output.
  std::string run(const Words& arguments) const;
  std::string train(const Words& keys = {}) const { return run(training(keys)); }
  // With model.from, the config's own sizes are left out.
  static Words training(const Words& keys);
  void expect_refusal(const Words& keys, const std::string& words) const;

  // A tokenizer's folder, with <s> and </s> named in its config beside `settings`.
  void write_tokenizer(const std::string& folder, bool adds_bos,
                       nlohmann::json settings = nlohmann::json::object()) const;
  // A Hugging Face model, exported from a step of training under those keys.
  void make_base(const std::string& folder, const Words& keys = {}) const;

  nlohmann::json json(const std::string& name) const {
    return nlohmann::json::parse(read_file(*this / name));
  }
  std::vector<nlohmann::json> json_lines(const std::string& name) const;
  std::vector<int> saved_steps(const std::string& run = "runs/run") const;
  // Of the first sample of a step.
  std::vector<int> ids_of_step(int step, const std::string& name = "runs/run") const;
};

}  // namespace kerf::test
