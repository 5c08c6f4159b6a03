# BRAID_SANITIZE=address or thread: a build of everything with that sanitizer, for scripts/sanitize
# and scripts/fuzz.

if(BRAID_SANITIZE STREQUAL address)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  if(BRAID_FUZZ)
    list(APPEND sanitizers -fsanitize=fuzzer-no-link)
  endif()
elseif(BRAID_SANITIZE STREQUAL thread)
  set(sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "BRAID_SANITIZE is '${BRAID_SANITIZE}', not address or thread")
endif()
add_compile_options(${sanitizers} -g1 -fno-omit-frame-pointer)
add_link_options(${sanitizers})
add_compile_definitions(_GLIBCXX_ASSERTIONS)

# Unoptimised builds spend most of their time on the standard library's headers. With a timestamp
# in the precompiled one, ccache would never find what depends on it.
add_compile_options("$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
add_library(braid_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
target_link_libraries(braid_precompiled PRIVATE fmt::fmt)
target_precompile_headers(braid_precompiled PRIVATE ${BRAID_COMMON_HEADERS})
