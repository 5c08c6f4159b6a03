find_package(nlohmann_json REQUIRED)

braid_add_tests(apps_tests
  SOURCES
    check_test.cpp
    commands_test.cpp
  LIBRARIES braid::braid nlohmann_json::nlohmann_json)
target_compile_definitions(apps_tests PRIVATE BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(apps_tests braid_cli mha_demo two_towers)
