target_sources(braid_ir PRIVATE
  carry_over.cpp
  choose_layouts.cpp
  fold_constants.cpp
  forward_copies.cpp
  fuse_elementwise.cpp
  fuse_epilogues.cpp
  narrow_precision.cpp
  pipeline.cpp
  remove_unused.cpp
  rewrite.cpp
  share_duplicates.cpp)
