kerf_folder(coordinator
  USES core proto parallel model data checkpoint
  LIBRARIES yaml-cpp spdlog::spdlog nlohmann_json::nlohmann_json)

foreach(file frame.html style.css elements.js charts.js layout.js page.js)
  string(MAKE_C_IDENTIFIER report_${file} name)
  kerf_embed(kerf_coordinator ${name} report/page/${file})
endforeach()
