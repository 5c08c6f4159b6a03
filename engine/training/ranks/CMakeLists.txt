target_sources(braid_engine PRIVATE all_reduce.cpp)
if(TARGET braid_cuda AND BRAID_NCCL AND BRAID_NCCL_INCLUDE_DIR)
  set_property(SOURCE all_reduce.cpp TARGET_DIRECTORY braid_engine
               PROPERTY COMPILE_DEFINITIONS BRAID_WITH_NCCL)
endif()

unset(BRAID_MPIRUN CACHE)
if(BRAID_MPI)
  find_package(MPI 3.0 QUIET COMPONENTS C)
endif()
if(NOT BRAID_MPI OR NOT MPI_C_FOUND OR NOT MPI_C_LIBRARIES)
  message(STATUS "Building without MPI: training will use one process")
  target_sources(braid_engine PRIVATE no_mpi.cpp)
  return()
endif()

# MPI is not linked but opened at run time, by the name that the loader would use: libmpi.so.40.
list(GET MPI_C_LIBRARIES 0 library)
file(REAL_PATH ${library} library)
cmake_path(GET library PARENT_PATH folder)
cmake_path(GET library FILENAME library)
string(REGEX REPLACE "(\\.so\\.[0-9]+).*" "\\1" library ${library})
list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE includes)
target_sources(braid_engine PRIVATE mpi.cpp)
target_link_libraries(braid_engine PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE mpi.cpp TARGET_DIRECTORY braid_engine PROPERTY COMPILE_OPTIONS ${includes})
set_property(SOURCE mpi.cpp TARGET_DIRECTORY braid_engine PROPERTY COMPILE_DEFINITIONS
  BRAID_MPI_LIBRARY="${library}" BRAID_MPI_FOLDER="${folder}" OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
set(BRAID_MPIRUN ${MPIEXEC_EXECUTABLE} CACHE INTERNAL "The launcher of the MPI that is in use")

# Never built, but so that the linters know how the other way is compiled.
add_library(braid_without_mpi OBJECT EXCLUDE_FROM_ALL no_mpi.cpp)
target_link_libraries(braid_without_mpi PRIVATE braid_engine)
