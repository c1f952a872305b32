// Cooperative groups, in terms of barriers, shuffles and votes.
#pragma once

namespace cooperative_groups {

__XV("grid sync") void __xv_grid_sync();
__XV_INLINE unsigned __xv_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__XV_INLINE unsigned __xv_threads() { return blockDim.x * blockDim.y * blockDim.z; }
__XV_INLINE unsigned __xv_mask(unsigned size) {
  return size >= 32 ? ~0u : ((1u << size) - 1) << __xv_lane() / size * size;
}

struct thread_group {
  unsigned tile;  // The number of lanes, or 0 for the whole block
  __device__ unsigned size() const { return tile ? tile : __xv_threads(); }
  __device__ unsigned num_threads() const { return size(); }
  __device__ unsigned thread_rank() const { return __xv_rank() % size(); }
  __device__ void sync() const { if (tile) __syncwarp(__xv_mask(tile)); else __syncthreads(); }
};

struct thread_block {
  static __device__ unsigned size() { return __xv_threads(); }
  static __device__ unsigned num_threads() { return size(); }
  static __device__ unsigned thread_rank() { return __xv_rank(); }
  static __device__ dim3 group_index() { return blockIdx; }
  static __device__ dim3 thread_index() { return threadIdx; }
  static __device__ dim3 group_dim() { return blockDim; }
  static __device__ dim3 dim_threads() { return blockDim; }
  static __device__ void sync() { __syncthreads(); }
  __device__ operator thread_group() const { return {0}; }
};

struct grid_group {
  static __device__ size_t num_blocks() { return (size_t)gridDim.x * gridDim.y * gridDim.z; }
  static __device__ size_t block_rank() { return ((size_t)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
  static __device__ size_t size() { return num_blocks() * __xv_threads(); }
  static __device__ size_t num_threads() { return size(); }
  static __device__ size_t thread_rank() { return block_rank() * __xv_threads() + __xv_rank(); }
  static __device__ dim3 block_index() { return blockIdx; }
  static __device__ dim3 group_dim() { return gridDim; }
  static __device__ dim3 dim_blocks() { return gridDim; }
  static __device__ void sync() { __xv_grid_sync(); }
};

template <unsigned N, class Parent = void> struct thread_block_tile {
  static_assert(N && N <= 32 && !(N & (N - 1)), "a tile must have 1, 2, 4, 8, 16 or 32 threads");
  unsigned parent_size;
  static constexpr unsigned size() { return N; }
  static constexpr unsigned num_threads() { return N; }
  static __device__ unsigned thread_rank() { return __xv_rank() % N; }
  __device__ unsigned meta_group_size() const { return (parent_size + N - 1) / N; }
  __device__ unsigned meta_group_rank() const { return __xv_rank() % parent_size / N; }
  static __device__ void sync() { __syncwarp(__xv_mask(N)); }
  template <class T> __device__ T shfl(T v, int rank) const { return __shfl_sync(__xv_mask(N), v, rank, N); }
  template <class T> __device__ T shfl_up(T v, int by) const { return __shfl_up_sync(__xv_mask(N), v, by, N); }
  template <class T> __device__ T shfl_down(T v, int by) const { return __shfl_down_sync(__xv_mask(N), v, by, N); }
  template <class T> __device__ T shfl_xor(T v, int by) const { return __shfl_xor_sync(__xv_mask(N), v, by, N); }
  __device__ int any(int p) const { return __any_sync(__xv_mask(N), p); }
  __device__ int all(int p) const { return __all_sync(__xv_mask(N), p); }
  __device__ unsigned ballot(int p) const { return __ballot_sync(__xv_mask(N), p) >> __xv_lane() / N * N; }
  template <class T> __device__ unsigned match_any(T v) const {
    return __match_any_sync(__xv_mask(N), v) >> __xv_lane() / N * N;
  }
  __device__ operator thread_group() const { return {N}; }
  template <class Other> __device__ operator thread_block_tile<N, Other>() const { return {parent_size}; }
};

struct coalesced_group {
  unsigned mask;
  __device__ unsigned size() const { return __popc(mask); }
  __device__ unsigned num_threads() const { return size(); }
  __device__ unsigned thread_rank() const { return __popc(mask & ((1u << __xv_lane()) - 1)); }
  __device__ void sync() const { __syncwarp(mask); }
  __device__ int any(int p) const { return __any_sync(mask, p); }
  __device__ int all(int p) const { return __all_sync(mask, p); }
  template <class T> __device__ T shfl(T v, unsigned rank) const {
    unsigned rest = mask;
    for (rank %= size(); rank; rank--) rest &= rest - 1;
    return __shfl_sync(mask, v, __ffs(rest) - 1);
  }
  template <class T> __device__ T shfl_up(T v, unsigned by) const {
    return shfl(v, thread_rank() - (thread_rank() >= by ? by : 0));
  }
  template <class T> __device__ T shfl_down(T v, unsigned by) const {
    return shfl(v, thread_rank() + (thread_rank() + by < size() ? by : 0));
  }
};

__XV_INLINE thread_block this_thread_block() { return {}; }
__XV_INLINE grid_group this_grid() { return {}; }
__XV_INLINE thread_block_tile<1> this_thread() { return {__xv_threads()}; }
__XV_INLINE coalesced_group coalesced_threads() { return {__activemask()}; }
template <unsigned N, class G> __device__ thread_block_tile<N> tiled_partition(const G& g) { return {g.size()}; }
template <class G> __device__ thread_group tiled_partition(const G&, unsigned size) {
  __xv_assert(size && size <= 32 && !(size & (size - 1)), "a tile has 1, 2, 4, 8, 16 or 32 threads");
  return {size};
}
template <class G> __device__ void sync(const G& g) { g.sync(); }
template <class G> __device__ void synchronize(const G& g) { g.sync(); }
template <class G> __device__ void wait(const G& g) { g.sync(); }
template <class G, class T> __device__ void memcpy_async(const G& g, T* to, const T* from, size_t bytes) {
  for (int n = g.thread_rank(); n < bytes / sizeof(T); n += g.size()) to[n] = from[n];
}

#define __XV_FUNCTOR(name, result) \
  template <class T> struct name { __device__ T operator()(T a, T b) const { return result; } };
__XV_FUNCTOR(plus, a + b) __XV_FUNCTOR(less, b < a ? b : a) __XV_FUNCTOR(greater, a < b ? b : a)
__XV_FUNCTOR(bit_and, a & b) __XV_FUNCTOR(bit_or, a | b) __XV_FUNCTOR(bit_xor, a ^ b)

template <class G, class T, class F = plus<T>> __device__ T inclusive_scan(const G& g, T v, F combine = {}) {
  for (unsigned by = 1; by < g.size(); by *= 2) {
    T before = g.shfl_up(v, by);
    if (g.thread_rank() >= by) v = combine(before, v);
  }
  return v;
}
template <class G, class T, class F = plus<T>> __device__ T exclusive_scan(const G& g, T v, F combine = {}) {
  T before = g.shfl_up(inclusive_scan(g, v, combine), 1);
  return g.thread_rank() ? before : T{};
}
template <unsigned N, class P, class T, class F> __device__ T reduce(const thread_block_tile<N, P>& g, T v, F combine) {
  for (int by = N / 2; by; by /= 2) v = combine(v, g.shfl_xor(v, by));
  return v;
}
template <class T, class F> __device__ T reduce(const coalesced_group& g, T v, F combine) {
  return g.shfl(inclusive_scan(g, v, combine), g.size() - 1);
}

}
