#include <fmt/core.h>
#include <gmock/gmock.h>

#include "worker/kernels/cuda/attention/library_attention.h"

namespace kerf::cuda {
namespace {

// With q, k and v as parts of one matrix.
AttentionCase forward_case(int64_t sequences, int64_t seq_len, int64_t heads, int64_t kv_heads,
                           int64_t head_dim) {
  const int64_t row = (heads + 2 * kv_heads) * head_dim;
  return {sequences, seq_len, heads,  kv_heads, head_dim,
          head_dim,  0,       0.125F, 0,        {row, row, row, heads * head_dim}};
}

struct Card {
  const char* name;
  int sm_version;
  int multiprocessors;
  int shared_kib;
  int cache_mib;

  std::optional<std::string> refusal(const AttentionCase& wanted) const {
    const std::string description = fmt::format(
        R"({{"deviceVer": {}, "multiProcessorCount": {}, "maxSharedMemoryPerBlock": 49152,
             "maxSharedMemoryPerBlockOptin": {}, "reservedSharedMemoryPerBlock": 1024, "l2CacheSize": {},
             "warpSize": 32, "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxCtasPerSM": 32,
             "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxBlockSize": [1024, 1024, 64],
             "maxGridSize": [2147483647, 65535, 65535], "smClockRateKHz": 1410000, "memClockRateKHz": 1593000,
             "totalGlobalMem": 85899345920, "driverVer": 13000, "cudaDeviceId": 0,
             "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "deviceName": "{}"}})",
        10 * sm_version, multiprocessors, shared_kib << 10, cache_mib << 20, name);
    return cudnn_refusal(wanted, sm_version, description);
  }

  // Of either pass. Each gradient has its tensor's stride, unless RaggedAttention makes it dense.
  std::optional<std::string> refusal_in_training(AttentionCase wanted) const {
    if (auto reason = refusal(wanted)) return reason;
    const AttentionStrides rows = wanted.strides;
    wanted.strides = {rows.q, rows.k, rows.v, rows.y, rows.y, rows.q, rows.k, rows.v};
    if (wanted.packs_lse && wanted.heads > wanted.kv_heads) {
      wanted.strides.dq = wanted.heads * wanted.head_dim;
      wanted.strides.dk = wanted.strides.dv = wanted.kv_heads * wanted.head_dim;
    }
    return refusal(wanted);
  }
};

constexpr Card kA100{"NVIDIA A100-SXM4-80GB", 80, 108, 163, 40};
constexpr Card kH100{"NVIDIA H100 80GB HBM3", 90, 132, 227, 50};

TEST(CudnnGraphs, PassTheSupportCheckInBothPasses) {
  for (const Card& card : {kA100, kH100}) {
    SCOPED_TRACE(card.name);
    EXPECT_EQ(card.refusal_in_training(forward_case(16, 1024, 14, 2, 64)), std::nullopt)
        << "Qwen2.5-0.5B's heads";
    EXPECT_EQ(card.refusal_in_training(forward_case(8, 1024, 12, 2, 128)), std::nullopt) << "Qwen2.5-1.5B's";
    EXPECT_EQ(card.refusal_in_training(forward_case(1, 8192, 8, 1, 128)), std::nullopt)
        << "a 70B Llama's, on eight tensor ranks";
    EXPECT_EQ(card.refusal_in_training(forward_case(3, 75, 4, 4, 32)), std::nullopt)
        << "a short batch of an odd length";
  }
}

TEST(CudnnGraphs, TakeWindowsAndCaps) {
  for (const Card& card : {kA100, kH100}) {
    for (const auto& [window, cap] : {std::pair{4096, 0.0F}, {0, 50.0F}, {4096, 50.0F}}) {
      AttentionCase wanted = forward_case(1, 8192, 32, 16, 128);
      wanted.window = window;
      wanted.cap = cap;
      EXPECT_EQ(card.refusal_in_training(wanted), std::nullopt) << card.name << ", " << window << ", " << cap;
    }
  }
  AttentionCase gemma = forward_case(1, 8192, 8, 4, 256);
  gemma.window = 4096;
  gemma.cap = 50;
  EXPECT_EQ(kH100.refusal_in_training(gemma), std::nullopt) << "Gemma 2 2B's heads";
}

TEST(CudnnGraphs, TakeAContextRanksChunkOfQueries) {
  for (const Card& card : {kA100, kH100}) {
    for (const int window : {0, 4096}) {
      AttentionCase wanted = forward_case(1, 131072, 8, 2, 128);
      wanted.first_query = 131072 - 8192;
      wanted.window = window;
      wanted.strides.k = wanted.strides.v = 2 * wanted.kv_heads * wanted.head_dim;
      EXPECT_EQ(card.refusal_in_training(wanted), std::nullopt) << card.name << ", " << window;
    }
  }
}

TEST(CudnnGraphs, TakeQueriesAndKeysThatLieApartFromTheValues) {
  AttentionCase wanted = forward_case(2, 1024, 16, 8, 128);
  wanted.strides.q = wanted.heads * wanted.head_dim;
  wanted.strides.k = wanted.kv_heads * wanted.head_dim;
  for (const Card& card : {kA100, kH100})
    EXPECT_EQ(card.refusal_in_training(wanted), std::nullopt) << card.name;
}

TEST(CudnnGraphs, WithLatentHeadsHaveABackwardPassOnlyOnHopper) {
  AttentionCase wanted = forward_case(2, 1024, 16, 16, 192);
  wanted.value_dim = 128;
  wanted.strides = {3648, 3072, 4096, 2048};  // DeepSeek-V2-Lite's
  EXPECT_EQ(kH100.refusal_in_training(wanted), std::nullopt);
  EXPECT_EQ(kA100.refusal(wanted), std::nullopt);
  EXPECT_NE(kA100.refusal_in_training(wanted), std::nullopt);
}

TEST(CudnnGraphs, TakePackedDocumentsInEverySizeThatIsAskedFor) {
  for (const Card& card : {kA100, kH100}) {
    const auto refusal = [&](AttentionCase wanted, int64_t slots) {
      wanted.ragged_tokens = wanted.sequences * wanted.seq_len;
      wanted.sequences = slots;
      wanted.packs_lse = card.sm_version == 90;
      return card.refusal_in_training(wanted);
    };
    SCOPED_TRACE(card.name);
    EXPECT_EQ(refusal(forward_case(16, 1024, 14, 2, 64), 128), std::nullopt);
    EXPECT_EQ(refusal(forward_case(64, 1024, 12, 12, 64), kMostDocumentSlots), std::nullopt);
    EXPECT_EQ(refusal(forward_case(1, 8192, 8, 1, 128), 1), std::nullopt);
    EXPECT_EQ(refusal(forward_case(3, 75, 4, 4, 24), 4), std::nullopt);
    for (const auto& [window, cap] : {std::pair{4096, 0.0F}, {0, 50.0F}, {4096, 50.0F}}) {
      AttentionCase wanted = forward_case(1, 8192, 32, 16, 128);
      wanted.window = window;
      wanted.cap = cap;
      EXPECT_EQ(refusal(wanted, 16), std::nullopt) << window << ", " << cap;
    }
  }
}

// So the check can fail. kerf's own kernel takes such cases.
TEST(CudnnGraphs, WithHeadsOf256AreRefusedBeforeHopper) {
  EXPECT_NE(kA100.refusal_in_training(forward_case(2, 1024, 8, 4, 256)), std::nullopt);
  EXPECT_EQ(kH100.refusal_in_training(forward_case(2, 1024, 8, 4, 256)), std::nullopt);
}

}  // namespace
}  // namespace kerf::cuda
