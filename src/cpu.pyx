"""What this CPU and this build can do. Compiled without flags, so it loads anywhere."""

cdef extern from "platform/platform.h":
    const char* MLP_FAST_VERSION
    bint HAS_AVX2, HAS_AVX512, HAS_BFLOAT16, HAS_NEON, HAS_OPENMP

version = MLP_FAST_VERSION.decode()
openmp = HAS_OPENMP
supported = {"avx512": HAS_AVX512, "avx2": HAS_AVX2, "neon": HAS_NEON, "portable": True}
bfloat16 = {"avx512": HAS_BFLOAT16}
