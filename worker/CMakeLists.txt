set(cpu_kernels
  activation.cpp adamw.cpp attention_backward.cpp attention_cached.cpp attention_forward.cpp
  loss.cpp norm.cpp peak.cpp product.cpp residual.cpp rope.cpp rounding.cpp)
list(TRANSFORM cpu_kernels PREPEND kernels/cpu/)
set(cpu_device bfloat16_products.cpp copies.cpp cpu_device.cpp embed.cpp linear.cpp processor.cpp resident_memory.cpp)
list(TRANSFORM cpu_device PREPEND kernels/cpu/)
set(probes control_groups.cpp kernel_rates.cpp links.cpp rate_fit.cpp reference_model.cpp timed_work.cpp)
list(TRANSFORM probes PREPEND probe/)

kerf_folder(worker
  SOURCES accountant.cpp backend.cpp batch.cpp cpu_peak.cpp decoder.cpp diagnostics.cpp evaluate.cpp executor.cpp
          floats.cpp gpu_plugin.cpp gradient_sums.cpp job_data.cpp largest_logit.cpp
          loaded_program.cpp optimizer.cpp parameter_store.cpp probe.cpp rank_model.cpp read_ahead.cpp sampler.cpp
          saver.cpp self_check.cpp staged_transport.cpp state_files.cpp stop_requests.cpp tracer.cpp train.cpp
          trainer.cpp watched_gpu.cpp ${cpu_kernels} ${cpu_device} ${probes}
  USES core proto parallel model data checkpoint
  LIBRARIES hwy::hwy dnnl::dnnl OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

if(KERF_HAS_CUDA)
  add_subdirectory(kernels/cuda)
endif()

# The kernels keep vectors in arrays, which those of unknown length cannot be; Arm runs NEON.
set_source_files_properties(${cpu_kernels} PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # Highway's NEON names this extension, and GCC will not inline its vectors into std::array without it. No kernel uses it.
  set_source_files_properties(${cpu_kernels} PROPERTIES COMPILE_OPTIONS -march=armv8-a+crypto)
endif()
