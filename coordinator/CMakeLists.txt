set(planner estimator.cpp known_clusters.cpp layout.cpp memory_load.cpp planner.cpp rank_memory.cpp search.cpp
  shortfall.cpp snapshot.cpp speeds.cpp stage_cuts.cpp step_time.cpp unit_costs.cpp verdict.cpp wiring.cpp)
list(TRANSFORM planner PREPEND planner/)
set(report curve.cpp history.cpp layout_data.cpp page.cpp runs.cpp stored_job.cpp)
list(TRANSFORM report PREPEND report/)
set(watch backlog.cpp hardware.cpp log.cpp metrics_file.cpp progress_bar.cpp step_lines.cpp tensorboard.cpp
  terminal.cpp trace_file.cpp)
list(TRANSFORM watch PREPEND watch/)

kerf_folder(coordinator
  SOURCES accounts.cpp backend_choice.cpp branch_point.cpp cluster_file.cpp committer.cpp config_keys.cpp
          config_reader.cpp config_reference.cpp config_text.cpp config_tree.cpp config_value.cpp config_writer.cpp
          coordinator.cpp cores.cpp damaged_checkpoints.cpp data_checks.cpp data_kinds.cpp eval_setup.cpp evaluations.cpp
          folder_care.cpp loss_history.cpp origin.cpp overview.cpp retention.cpp
          plan_report.cpp prediction_check.cpp rank_map.cpp rate_keys.cpp reading.cpp reading_place.cpp
          resume_rules.cpp rewinds.cpp run_lock.cpp run_setup.cpp shape_comparison.cpp slow_ranks.cpp spikes.cpp
          table.cpp text_store.cpp tokenizer_choice.cpp ${planner} ${report} ${watch}
  USES core proto parallel model data checkpoint
  LIBRARIES yaml-cpp spdlog::spdlog nlohmann_json::nlohmann_json)

foreach(file frame.html style.css elements.js charts.js layout.js page.js)
  string(MAKE_C_IDENTIFIER report_${file} name)
  kerf_embed(kerf_coordinator ${name} report/page/${file})
endforeach()
