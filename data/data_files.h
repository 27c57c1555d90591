#pragma once

#include <string>
#include <vector>

#include "data/data_file.h"

// Which files a config's data names.
namespace kerf {

using DataSources = google::protobuf::RepeatedPtrField<proto::DataSource>;

// A folder gives its files in the order of their paths, but for hidden ones and those that only accompany
// data. `data` gives the defaults, and `notes` gets the names of what is left out.
std::vector<DataFile> list_files(const proto::DataSource& source, const proto::DataConfig& data,
                                 std::vector<std::string>* notes = nullptr);

// Those of each training source. A folder's are without the validation data; any other way in which that
// would be trained on is an InputError.
std::vector<std::vector<DataFile>> list_training_files(const proto::DataConfig& data,
                                                       std::vector<std::string>* notes = nullptr);

// Those of a validation source. Beside held-out splits, a folder's train split is left out.
std::vector<DataFile> list_validation_files(const proto::DataSource& source, const proto::DataConfig& data,
                                            std::vector<std::string>* notes = nullptr);
// Of the training data, then of the validation data.
std::vector<DataFile> list_files(const proto::DataConfig& data, std::vector<std::string>* notes = nullptr);

}  // namespace kerf
