#pragma once

#include "checkpoint/stored_model.h"

// What a run started from. Keys that matter only at the start would otherwise be ignored by a resume.
namespace kerf {

// Otherwise a forgotten run.dir would resume the source itself.
void refuse_starting_from_itself(const proto::Config& config);

// `path` is what the config called it.
proto::Ancestor describe_ancestor(StoredModel& model, const std::string& path);
// Of a PEFT folder.
proto::Ancestor describe_adapter(const std::string& path);

// Its own record. One from before format 3 has only a path, so the weights that are there now are added.
proto::Origin origin_of(const proto::Manifest& stored);

// Throws an InputError if the config asks for another start than that of the checkpoint which it goes on
// from. A base that has moved or gone is the same.
void hold_against_origin(const proto::Config& config, const proto::Manifest& stored, bool is_branch);

}  // namespace kerf
