#include "tests/cuda/on_doubles.h"

namespace kerf::test {
namespace {

const Words kExactAndShort{"train.exact=true", "train.steps=2",        "train.batch=3",
                           "model.layers=2",   "train.eval_samples=1", "data.seq_len=9"};

TEST_F(OnDoubles, ExactSumsHaveTheSameBitsOnAnyLayoutInEitherType) {
  for (const auto& [type, keys] : {std::pair{"full", float32},
                                   {"half", bfloat16 + Words{"optimizer.kind=muon", "model.qk_norm=head"}}}) {
    const std::string name = type;
    bench.train(name, {}, keys + kExactAndShort + Words{"parallel.micro_batch=3"});
    bench.train(name + "-tensor", {3, 2, 1},
                keys + kExactAndShort + Words{"parallel.sequence=true", "parallel.transport=mpi"});
    bench.train(name + "-context", {.data = 2, .context = 2},
                keys + kExactAndShort + Words{"parallel.shard_weights=true"});
    bench.expect_same_bits(name + "-tensor", name);
    bench.expect_same_bits(name + "-context", name);
  }
  bench.train("cpu", {}, kExactAndShort);
  EXPECT_TRUE(bench.agree("full", "cpu"));
}

TEST_F(OnDoubles, ExactSumsHaveTheSameBitsWithExperts) {
  const Words keys = bfloat16 + kExactAndShort + Words{"model.experts=5", "model.ffn_bias=true"};
  bench.train("alone", {}, keys);
  bench.train("spread", {.data = 3, .expert = 3}, keys);
  bench.train("cut", {.tensor = 2, .context = 2, .expert = 2}, keys);
  bench.train("uneven", {.context = 3, .expert = 3}, keys);
  bench.expect_same_bits("spread", "alone");
  bench.expect_same_bits("cut", "alone");
  bench.expect_same_bits("uneven", "alone");
}

}  // namespace
}  // namespace kerf::test
