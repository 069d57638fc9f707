// What AMD's OpenCL runtime gives a kernel and plain clang does not. Included before every source.
#pragma clang system_header

#if __OPENCL_C_VERSION__ >= 200 && !defined(CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE)
#define CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE 65536 // the least that any device offers
#endif

// cl_amd_media_ops and cl_amd_media_ops2. The whole of opencl-c.h would cost each compile far more.
#define __CLFORGE_FN __attribute__((overloadable))
#define __CLFORGE_MEDIA(U, I, F, L)                                                              \
    U __CLFORGE_FN amd_bitalign(U, U, U); U __CLFORGE_FN amd_bytealign(U, U, U);                 \
    U __CLFORGE_FN amd_lerp(U, U, U);     U __CLFORGE_FN amd_sad(U, U, U);                       \
    U __CLFORGE_FN amd_sadhi(U, U, U);    U __CLFORGE_FN amd_sadd(U, U, U);                      \
    U __CLFORGE_FN amd_sadw(U, U, U);     U __CLFORGE_FN amd_msad(U, U, U);                      \
    L __CLFORGE_FN amd_qsad(L, U, L);     L __CLFORGE_FN amd_mqsad(L, U, L);                     \
    U __CLFORGE_FN amd_bfe(U, U, U);      I __CLFORGE_FN amd_bfe(I, U, U);                       \
    U __CLFORGE_FN amd_bfm(U, U);                                                                \
    F __CLFORGE_FN amd_unpack0(U);        F __CLFORGE_FN amd_unpack1(U);                         \
    F __CLFORGE_FN amd_unpack2(U);        F __CLFORGE_FN amd_unpack3(U);                         \
    __CLFORGE_ORDER(U) __CLFORGE_ORDER(I) __CLFORGE_ORDER(F)
#define __CLFORGE_ORDER(T)                                                                       \
    T __CLFORGE_FN amd_min3(T, T, T); T __CLFORGE_FN amd_median3(T, T, T); T __CLFORGE_FN amd_max3(T, T, T);

__CLFORGE_MEDIA(uint, int, float, ulong)
__CLFORGE_MEDIA(uint2, int2, float2, ulong2)
__CLFORGE_MEDIA(uint3, int3, float3, ulong3)
__CLFORGE_MEDIA(uint4, int4, float4, ulong4)
__CLFORGE_MEDIA(uint8, int8, float8, ulong8)
__CLFORGE_MEDIA(uint16, int16, float16, ulong16)
uint __CLFORGE_FN amd_pack(float4);
uint __CLFORGE_FN amd_sad4(uint4, uint4, uint);

#undef __CLFORGE_FN
#undef __CLFORGE_MEDIA
#undef __CLFORGE_ORDER

// clang links the device libraries before it turns printf into calls of __printf_alloc. This unused
// function has that one linked in time, and the optimiser drops both again where nothing prints.
#ifdef __cplusplus
extern "C"
#endif
__global char *__printf_alloc(uint);
__global char *__clforge_keep_printf(uint __bytes) { return __printf_alloc(__bytes); }
