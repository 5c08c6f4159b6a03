# Run with `cmake -P`. Writes OUTPUT, a C++ file that holds PAGE with its styles and scripts inline.
cmake_path(GET PAGE PARENT_PATH folder)
file(READ ${PAGE} page)

function(inline_files pattern tag)
  string(REGEX MATCHALL "${pattern}" references "${page}")
  foreach(reference IN LISTS references)
    string(REGEX REPLACE "${pattern}" "\\1" name "${reference}")
    file(READ ${folder}/${name} text)
    string(REPLACE "${reference}" "<${tag}>\n${text}</${tag}>" page "${page}")
  endforeach()
  set(page "${page}" PARENT_SCOPE)
endfunction()

inline_files([[<link rel="stylesheet" href="([a-z_.]+)">]] style)
inline_files([[<script src="([a-z_.]+)"></script>]] script)
file(WRITE ${OUTPUT} "#include <braid/engine/report/page_template.h>

std::string_view braid::report::page_template() { return R\"embedded(${page})embedded\"; }
")
