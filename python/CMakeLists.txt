# The package is laid out in the build folder, so PYTHONPATH=BUILD/python imports it.

if(BRAID_PYTHON AND NOT SKBUILD)
  set(Python_EXECUTABLE ${BRAID_PYTHON})
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT nanobind_ROOT)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(braid_python NB_DOMAIN braid NB_SUPPRESS_WARNINGS
  bindings/arrays.cpp
  bindings/builder.cpp
  bindings/compose.cpp
  bindings/engine.cpp
  bindings/generator.cpp
  bindings/model.cpp
  bindings/module.cpp
  bindings/process.cpp)
# The PyTorch front end calls ir/compose/, whose headers are not public.
target_link_libraries(braid_python PRIVATE braid::braid braid_ir)
target_compile_definitions(braid_python PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
braid_enable_warnings(braid_python)

# One symbol is exported, so the CUDA runtime and the ONNX classes inside meet no other copy.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/bindings/exports.map)
target_link_options(braid_python PRIVATE LINKER:--version-script=${exports})
set(package ${CMAKE_CURRENT_BINARY_DIR}/braid)
set_target_properties(braid_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} LINK_DEPENDS ${exports})
# With a search path of its own, it gets the libraries that it was built for, and not those that
# the interpreter's path offers, as conda's does.
target_link_options(braid_python PRIVATE LINKER:--enable-new-dtags)
set_target_properties(braid_python PROPERTIES
  BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)

file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/braid
     braid/*.py braid/*.pyi braid/py.typed)
foreach(entry IN LISTS entries ITEMS _torch)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/braid/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
# PyTorch finds its back ends among the entry points, which pyproject.toml gives to a wheel.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/braid_engine-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA
     "Metadata-Version: 2.1\nName: braid-engine\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
     "[torch_dynamo_backends]\nbraid = braid._torch.backend:backend\n")

if(SKBUILD)
  install(TARGETS braid_python LIBRARY DESTINATION braid)
  install(TARGETS braid_cli RUNTIME DESTINATION braid/bin)
  install(FILES _braid_command.py DESTINATION .)
  if(BRAID_NOTICES)  # The folder in which scripts/wheel has gathered the licences.
    install(DIRECTORY ${BRAID_NOTICES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  endif()
endif()
