#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/token_source.h"
#include "proto/plan.pb.h"

namespace kerf {

// A polynomial of all ids, modulo 2^61 - 1. That of a stream follows from those of its parts, so it does not
// depend on how the ids are cut into files. Checkpoints and prepared data store it.
class IdDigest {
 public:
  IdDigest() = default;
  // From `text()`, and the number of ids.
  IdDigest(const std::string& text, int64_t count);

  void add(std::span<const int32_t> ids);
  void add(const IdDigest& later);
  std::string text() const;

 private:
  uint64_t sum_ = 0;
  uint64_t power_ = 1;  // what the next id is multiplied by
};

// A whole file of the training data.
struct DigestibleFile {
  std::shared_ptr<const TokenSource> tokens;
  bool is_prepared = false;  // by kerf
  std::string mark;          // changes with its ids
  std::string digest;        // empty unless its record has one that still holds
};

// The digest of all. A file whose digest is in neither its record nor `file_digests` is read, and
// gets an entry there; but other tools' files are passed over if they have too many ids to read at a launch.
// `check_stop` is called often meanwhile.
std::string digest_training_data(std::span<const DigestibleFile> files,
                                 google::protobuf::RepeatedPtrField<proto::FileDigest>& file_digests,
                                 const std::function<void()>& check_stop);

}  // namespace kerf
