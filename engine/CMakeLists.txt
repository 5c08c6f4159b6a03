find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

braid_add_layer(braid_engine
  compile/costs_lookup.cpp
  compile/measure_costs.cpp
  compile/physical_floor.cpp
  compile/plan.cpp
  compile/plan_search.cpp
  compile/plan_summary.cpp
  compile/recording_target.cpp
  compile/tuning/findings.cpp
  compile/tuning/race.cpp
  compile/tuning/shortlist.cpp
  compile/tuning/timed_schedule.cpp
  compile/tuning/tune.cpp
  formats/checkpoint.cpp
  formats/costs_fields.cpp
  formats/costs_file.cpp
  formats/file.cpp
  formats/file_record.cpp
  formats/npy.cpp
  formats/plan_file/loading.cpp
  formats/plan_file/reader.cpp
  formats/plan_file/saved_plans.cpp
  formats/plan_file/templates.cpp
  formats/plan_file/weights.cpp
  formats/plan_file/writer.cpp
  formats/safetensors.cpp
  formats/tensor_file.cpp
  generation/decoder_source.cpp
  generation/export_folder.cpp
  generation/exported_decoder.cpp
  generation/generator.cpp
  generation/generator_parts.cpp
  generation/token_program.cpp
  report/analysis.cpp
  report/chrome_trace.cpp
  report/dot.cpp
  report/html.cpp
  report/json.cpp
  report/measure.cpp
  report/printable.cpp
  report/sensitivity.cpp
  report/text.cpp
  report/waits.cpp
  report/wording.cpp
  runtime/callers.cpp
  runtime/devices.cpp
  runtime/graph_budget.cpp
  runtime/instance.cpp
  runtime/model.cpp
  runtime/model_parts.cpp
  runtime/model_source.cpp
  runtime/plan_cache.cpp
  runtime/signature.cpp
  runtime/sizes.cpp
  settings/apply.cpp
  settings/config/config.cpp
  settings/config/layers.cpp
  settings/config/loader.cpp
  settings/config/training.cpp
  settings/config/yaml.cpp
  settings/fields.cpp
  settings/names.cpp
  settings/saved.cpp
  settings/table.cpp
  stages/call.cpp
  stages/carried.cpp
  stages/memory.cpp
  stages/plans.cpp
  stages/staged_instance.cpp
  stages/staged_model.cpp
  state/bindings.cpp
  state/kept.cpp
  state/model_state.cpp
  state/step_plans.cpp
  training/learning_rate.cpp
  training/ranks/ranks.cpp
  training/trainer.cpp
  training/with_loss.cpp)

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
  set_property(SOURCE runtime/devices.cpp PROPERTY COMPILE_DEFINITIONS BRAID_WITH_CUDA)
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
  plan_file.h printable.h report.h sensitivity.h settings.h sizes.h tensor_file.h)
braid_public_headers(generator.h staged_calls.h)
braid_public_headers(checkpoint.h ranks.h trainer.h training_config.h)
add_subdirectory(training/ranks)
braid_add_public_target(braid braid_engine)
