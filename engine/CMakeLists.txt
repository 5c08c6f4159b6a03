find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

braid_add_layer(braid_engine
  checkpoint.cpp
  config.cpp
  config/layers.cpp
  config/loader.cpp
  config/setting.cpp
  config/training.cpp
  costs_file.cpp
  costs_lookup.cpp
  devices.cpp
  file_record.cpp
  files/costs_fields.cpp
  files/file.cpp
  files/npy.cpp
  files/safetensors.cpp
  given_weights.cpp
  instance.cpp
  learning_rate.cpp
  measure_costs.cpp
  model.cpp
  names.cpp
  noted_target.cpp
  options.cpp
  plan.cpp
  plan_file/loading.cpp
  plan_file/reader.cpp
  plan_file/shelf.cpp
  plan_file/weights.cpp
  plan_file/writer.cpp
  plan_search.cpp
  plan_summary.cpp
  printable.cpp
  ranks.cpp
  report/analysis.cpp
  report/chrome_trace.cpp
  report/dot.cpp
  report/html.cpp
  report/instruments.cpp
  report/json.cpp
  report/measure.cpp
  report/report.cpp
  report/text.cpp
  report/waits.cpp
  report/wording.cpp
  sensitivity.cpp
  settings/apply.cpp
  settings/fields.cpp
  settings/saved.cpp
  settings/table.cpp
  signature.cpp
  tensor_file.cpp
  trainer.cpp
  tuning/descent.cpp
  tuning/findings.cpp
  tuning/pace.cpp
  tuning/shortlist.cpp
  tuning/tune.cpp
  with_loss.cpp)

target_link_libraries(braid_engine PUBLIC braid_scheduler PRIVATE braid_cpu)
target_link_libraries(braid_engine PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
# yaml-cpp's target gained its namespace in 0.8.
if(TARGET yaml-cpp::yaml-cpp)
  target_link_libraries(braid_engine PRIVATE yaml-cpp::yaml-cpp)
else()
  target_link_libraries(braid_engine PRIVATE yaml-cpp)
endif()
if(TARGET braid_cuda)
  target_link_libraries(braid_engine PRIVATE braid_cuda)
  set_property(SOURCE devices.cpp report/instruments.cpp
               PROPERTY COMPILE_DEFINITIONS BRAID_WITH_CUDA)
endif()

set(page ${CMAKE_CURRENT_SOURCE_DIR}/report/page)
file(GLOB page_files ${page}/*)
add_custom_command(OUTPUT page_template.cpp
  COMMAND ${CMAKE_COMMAND} -DPAGE=${page}/page.html -DOUTPUT=page_template.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedPage.cmake
  DEPENDS ${page_files} ${PROJECT_SOURCE_DIR}/cmake/EmbedPage.cmake
  VERBATIM)
target_sources(braid_engine PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_template.cpp)
set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/page_template.cpp
             PROPERTY COMPILE_OPTIONS -Wno-overlength-strings)

braid_public_headers(config.h devices.h file_record.h instance.h model.h options.h plan.h
  plan_file.h printable.h report.h sensitivity.h settings.h tensor_file.h)
braid_public_headers(checkpoint.h ranks.h trainer.h training_config.h)
add_subdirectory(ranks)
braid_add_public_target(braid braid_engine)
