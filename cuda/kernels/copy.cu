// The copy between any two views. Types and layouts are run-time values, so one
// compilation serves every storage.Copy. The Go twin of View is in exec/copy.go.
#include "prelude.cu"

struct View {
  char* first;
  i32 type, rank;
  struct { i64 size, stride; } axes[32];  // innermost first, with strides in bytes
};

template <class Index> INLINE char* locate(const View& view, Index i) {
  char* p = view.first;
  for (int a = 0; a < view.rank - 1; a++) {
    const Index size = view.axes[a].size, rest = i / size;
    p += i64(i - rest * size) * view.axes[a].stride;
    i = rest;
  }
  return p + i64(i) * view.axes[view.rank - 1].stride;
}

// Calls f with p as a pointer to the type that has this number in dtype.Type.
template <class F> INLINE void typed(int type, char* p, F f) {
  switch (type) {
    case 1: return f((bool*)p);
    case 2: return f((u8*)p);
    case 3: return f((i8*)p);
    case 4: return f((i16*)p);
    case 5: return f((i32*)p);
    case 6: return f((i64*)p);
    case 7: return f((f16*)p);
    case 8: return f((bf16*)p);
    case 9: return f((float*)p);
    case 10: return f((double*)p);
  }
}

template <class To, class From> INLINE void assign(To* to, const From* from) { *to = convert<To>(*from); }

extern "C" __global__ void copy(const __grid_constant__ View dst, const __grid_constant__ View src, u64 n) {
  const bool small = n >> 32 == 0;  // a 64-bit division takes several times as long
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < n; i += u64(gridDim.x) * blockDim.x) {
    char* to = small ? locate(dst, u32(i)) : locate(dst, i);
    char* from = small ? locate(src, u32(i)) : locate(src, i);
    typed(src.type, from, [&](auto* s) { typed(dst.type, to, [&](auto* d) { assign(d, s); }); });
  }
}
