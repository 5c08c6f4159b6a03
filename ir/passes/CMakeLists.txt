target_sources(braid_ir PRIVATE
  carry_over.cpp
  choose_layouts.cpp
  expand_compound.cpp
  fold_constants.cpp
  fold_pads.cpp
  forward_copies.cpp
  fuse_attention.cpp
  fuse_elementwise.cpp
  fuse_epilogues.cpp
  merge_siblings.cpp
  narrow_precision.cpp
  pipeline.cpp
  remove_unused.cpp
  rewrite.cpp
  share_duplicates.cpp
  wrap_elementwise.cpp
  write_in_place.cpp)
