#include "cli/text_inputs.h"

#include "coordinator/setup/cores.h"
#include "core/input_limits.h"
#include "data/data_files.h"
#include "proto/fields.h"
#include "worker/probe/probe.h"

namespace kerf {

std::vector<Flag> TextInputs::around(std::vector<Flag> own) {
  own.insert(own.begin(),
             {"INPUT", &paths, "Text, JSON, CSV, TSV, Parquet, folders or globs; plain, gzip or zstd",
              Flag::Need::required});
  own.insert(own.end(),
             {{"--field", &field, "The key or column of a record that holds its text"},
              {"--format",
               &format,
               "Of all inputs; auto goes by their names and contents",
               Flag::Need::optional,
               {"auto", "text", "jsonl", "json", "csv", "tsv", "unquoted_tsv", "parquet", "arrow"}},
              {"--every-file", &reads_every_file, "Read a data set's cards, licences and scripts too"},
              {"--skip-bad-lines", &skips_bad_lines, "Count records that cannot be read, and go on"},
              {"--threads", &threads, "By default, the cores that this process may use"}});
  return own;
}

std::vector<DataFile> TextInputs::list(std::vector<std::string>& notes) const {
  proto::DataConfig data;
  data.set_field(field);
  data.set_every_file(reads_every_file);
  data.set_format(proto::value_of_word<proto::DataFormat>(format));
  for (const std::string& path : paths) data.add_train()->set_path(path);
  return list_files(data, &notes);
}

int TextInputs::count_threads() const {
  constexpr int kMostThreads = 1024;
  if (!threads) return share_cores(resources_of_this_machine(1, false)).front();
  if (*threads < 1 || *threads > kMostThreads)
    throw InputError("--threads must be from 1 to {}, not {}", kMostThreads, *threads);
  return *threads;
}

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) fmt::print(stderr, "kerf: note: {}\n", printable_lines(note));
}

}  // namespace kerf
