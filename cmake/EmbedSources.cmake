# Run with `cmake -P`. Writes OUTPUT, a C++ file that holds the text of FILES, which lie under ROOT.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ ${ROOT}/${path} text)
  string(APPEND entries "    {\"braid/${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include <braid/cuda/embedded_sources.h>

std::span<const braid::cuda::EmbeddedSource> braid::cuda::embedded_sources() {
  static constexpr EmbeddedSource sources[] = {
${entries}  };
  return sources;
}
")
