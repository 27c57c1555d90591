#pragma once

#include "cli/commands.h"
#include "data/data_file.h"

namespace kerf {

// The flags of the commands that read raw text.
struct TextInputs {
  std::vector<std::string> paths;
  std::string field = "text";
  std::string format = "auto";
  bool reads_every_file = false;
  bool skips_bad_lines = false;
  std::optional<int> threads;

  // The inputs, then the command's own flags, then the rest of these.
  std::vector<Flag> around(std::vector<Flag> own);

  // `notes` gets the names of what is left out.
  std::vector<DataFile> list(std::vector<std::string>& notes) const;
  int count_threads() const;
};

void print_notes(const std::vector<std::string>& notes);

}  // namespace kerf
