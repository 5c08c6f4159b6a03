# A user's project. It fetches Braid from BRAID_URL if that is set, and otherwise finds it installed.
cmake_minimum_required(VERSION 3.25)
project(consumer VERSION 1.0 LANGUAGES CXX)

function(describe_settings result)
  foreach(name IN ITEMS BLA_VENDOR BUILD_TESTING CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS
      CMAKE_CXX_FLAGS_RELEASE CMAKE_CXX_STANDARD CMAKE_EXPORT_COMPILE_COMMANDS CMAKE_INSTALL_LIBDIR
      CMAKE_POSITION_INDEPENDENT_CODE CMAKE_RUNTIME_OUTPUT_DIRECTORY CPACK_GENERATOR)
    string(APPEND settings " ${name}='${${name}}'")
  endforeach()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

describe_settings(before)
if(BRAID_URL)
  include(FetchContent)
  block()
    set(CMAKE_CXX_COMPILER_LAUNCHER ${BRAID_LAUNCHER})
    FetchContent_Declare(braid GIT_REPOSITORY ${BRAID_URL} GIT_TAG main ${BRAID_FETCH_OPTIONS})
    FetchContent_MakeAvailable(braid)
    describe_settings(after)
    set(after "${after}" PARENT_SCOPE)
  endblock()
else()
  find_package(braid 0.1 REQUIRED)
  describe_settings(after)
endif()
if(NOT before STREQUAL after)
  message(FATAL_ERROR "Braid changed this project's settings from\n${before}\nto\n${after}")
endif()

add_executable(two_towers two_towers.cpp)
target_link_libraries(two_towers PRIVATE braid::braid)

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(diamond diamond.cu)
  target_link_libraries(diamond PRIVATE braid::braid)

  add_executable(cuda_runtime_alone cuda_runtime_alone.cpp)
  target_link_libraries(cuda_runtime_alone PRIVATE braid::cuda_runtime)
endif()
