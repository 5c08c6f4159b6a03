#pragma once

namespace braid::cuda {

/// PTX, so that the tests need no device compiler. Every loop gives up after two seconds.
inline constexpr const char* test_kernels = R"ptx(
.version 7.0
.target sm_75
.address_size 64

// values[thread] += amount
.visible .entry add(.param .u64 values, .param .u32 amount) {
  .reg .u64 address;
  .reg .u32 index, value, step;
  ld.param.u64 address, [values];
  ld.param.u32 step, [amount];
  mov.u32 index, %tid.x;
  mad.wide.u32 address, index, 4, address;
  ld.u32 value, [address];
  add.u32 value, value, step;
  st.u32 [address], value;
  ret;
}

// Runs until *flag is set.
.visible .entry hold(.param .u64 flag) {
  .reg .u64 address, now, deadline;
  .reg .u32 value;
  .reg .pred waits;
  ld.param.u64 address, [flag];
  mov.u64 now, %globaltimer;
  add.u64 deadline, now, 2000000000;
again:
  ld.volatile.u32 value, [address];
  mov.u64 now, %globaltimer;
  setp.eq.u32 waits, value, 0;
  setp.lt.and.u64 waits, now, deadline, waits;
  @waits bra again;
  ret;
}

// Each block counts itself in counts[0], and then in counts[1] if it sees all the others arrive.
.visible .entry meet(.param .u64 counts) {
  .reg .u64 address, now, deadline;
  .reg .u32 index, blocks, arrived;
  .reg .pred follows, missing, waits;
  mov.u32 index, %tid.x;
  setp.ne.u32 follows, index, 0;
  @follows bra done;
  ld.param.u64 address, [counts];
  mov.u32 blocks, %nctaid.x;
  red.add.u32 [address], 1;
  mov.u64 now, %globaltimer;
  add.u64 deadline, now, 2000000000;
again:
  ld.volatile.u32 arrived, [address];
  mov.u64 now, %globaltimer;
  setp.lt.u32 missing, arrived, blocks;
  setp.lt.and.u64 waits, now, deadline, missing;
  @waits bra again;
  @!missing red.add.u32 [address+4], 1;
done:
  barrier.sync 0;
  ret;
}

// target[block][thread] = source, sampled halfway from that element to the one on its right
.visible .entry resample(.param .u64 source, .param .u64 target) {
  .reg .u64 texture, surface;
  .reg .u32 column, row, offset;
  .reg .f32 across, down, texel<4>;
  ld.param.u64 texture, [source];
  ld.param.u64 surface, [target];
  mov.u32 column, %tid.x;
  mov.u32 row, %ctaid.x;
  cvt.rn.f32.u32 across, column;
  cvt.rn.f32.u32 down, row;
  add.f32 across, across, 1.0;
  add.f32 down, down, 0.5;
  tex.2d.v4.f32.f32 {texel0, texel1, texel2, texel3}, [texture, {across, down}];
  shl.b32 offset, column, 2;
  sust.b.2d.b32.trap [surface, {offset, row}], {texel0};
  ret;
}
)ptx";

/// Needs compute capability 9.
inline constexpr const char* cluster_kernel = R"ptx(
.version 7.8
.target sm_90
.address_size 64

// sizes[block] = the number of blocks in its cluster
.visible .entry measure_cluster(.param .u64 sizes) {
  .reg .u64 address;
  .reg .u32 block, size;
  ld.param.u64 address, [sizes];
  mov.u32 block, %ctaid.x;
  mov.u32 size, %cluster_nctarank;
  mad.wide.u32 address, block, 4, address;
  st.u32 [address], size;
  ret;
}
)ptx";

}  // namespace braid::cuda
