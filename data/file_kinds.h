#pragma once

#include <vector>

#include "data/data_file.h"

// What a file holds, by its name, its start and the company that it keeps.
namespace kerf {

// For a file that the user named.
proto::DataFormat recognize_format(const fs::path& path, const std::string& field);
// For one under data.every_file.
proto::DataFormat plainest_format(const fs::path& path);

// Gives each of a folder's files its format, unless one is `declared`. If the folder is one of records or
// tokens, it takes out the cards, licences and scripts, and returns them.
std::vector<DataFile> sort_out_folder(const fs::path& folder, std::vector<DataFile>& files,
                                      proto::DataFormat declared);

}  // namespace kerf
