set(graph parameter.cpp
  graph/gradients.cpp graph/graph.cpp graph/matmul_padding.cpp graph/memory_plan.cpp graph/node.cpp
  graph/program.cpp graph/rewrites.cpp
  graph/ops/activation.cpp graph/ops/attention.cpp graph/ops/embed.cpp graph/ops/linear.cpp graph/ops/loss.cpp
  graph/ops/join_heads.cpp graph/ops/norm.cpp graph/ops/redistribute.cpp graph/ops/residual.cpp graph/ops/rope.cpp)
# The CUDA plug-in links these, and must not get a second copy of the schemas with them.
set_source_files_properties(${graph} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

kerf_folder(model
  SOURCES
    ownership.cpp partition.cpp presets.cpp sizing.cpp sizing_notes.cpp slices.cpp spec.cpp stage.cpp switches.cpp
    attention_layer.cpp block.cpp latent_attention.cpp learning_rate.cpp position_tables.cpp stage_parts.cpp
    ${graph}
    huggingface/config.cpp huggingface/families.cpp huggingface/rope.cpp huggingface/tensors.cpp
    huggingface/translations.cpp
  USES core proto
  LIBRARIES nlohmann_json::nlohmann_json)
