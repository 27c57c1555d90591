#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "tests/support/files.h"

namespace kerf::test {

using Words = std::vector<std::string>;

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

// A child process. One that is still running when this goes, or after two minutes, is ended.
class Process {
 public:
  explicit Process(Words command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }
  std::string out() const { return read_file(output_ / "out"); }
  Outcome wait();

 private:
  Scratch output_;
  pid_t id_ = -1;
};

// Waits for words to be printed after `offset`, and returns where they are.
size_t await_output(const Process& job, const std::string& words, size_t offset = 0);

// What goes before a program to run it on that many ranks of this machine; nothing for one.
Words launcher(int ranks);

bool has_open_mpi();

constexpr int kCannotMakeHosts = 77;
// deploy/hosts.sh
Words harness();
// What goes before a program to run it on that script's hosts. Ranks are dealt round-robin, and outnumber the
// cores.
Words across(int hosts, int slots, const Words& options = {});

// Whether the process with that id has ended, though nobody may have reaped it.
bool has_ended(const std::string& process);

// `environment` has entries of the form NAME=value.
Outcome run_kerf(int ranks, const Words& arguments, const Words& environment = {});

void expect_one_error(const Outcome& outcome, int status, const std::string& words);

}  // namespace kerf::test
