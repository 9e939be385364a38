// Stands in for libcuda.so.1: it runs nothing, and hands each launch to `on_launch`.
#include <cuda.h>
#include <stdint.h>

void (*on_launch)(const unsigned *shape, CUstream stream, CUfunction function, void **parameters);
// The device sees the host memory at `pinned` as `mapped`, as it may with registered memory.
CUdeviceptr pinned, mapped;

static uintptr_t modules;

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **parameters, void **extra) {
  const unsigned shape[] = {c->gridDimX,  c->gridDimY,  c->gridDimZ,       c->blockDimX,
                            c->blockDimY, c->blockDimZ, c->sharedMemBytes, c->numAttrs};
  on_launch(shape, c->hStream, f, parameters);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *result, CUpointer_attribute attribute, CUdeviceptr address) {
  *(CUdeviceptr *)result = address == pinned ? mapped : address;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  *module = (CUmodule)++modules;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = (CUfunction)module;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *result, CUfunction_attribute attribute, CUfunction function) {
  *result = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *result, CUdevice_attribute attribute, CUdevice device) {
  *result = attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 99 * 1024 : 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = (CUcontext)1;
  return CUDA_SUCCESS;
}

// Triton links to these too, and nothing here depends on what they do.
#define IGNORED(name)                                \
  int ignored_##name(void) __asm__(#name);           \
  int ignored_##name(void) { return CUDA_SUCCESS; }

IGNORED(cuCtxGetDevice)
IGNORED(cuCtxGetLimit)
IGNORED(cuCtxSetCurrent)
IGNORED(cuCtxSetLimit)
IGNORED(cuDeviceGet)
IGNORED(cuDeviceGetCount)
IGNORED(cuDevicePrimaryCtxRetain)
IGNORED(cuDriverGetVersion)
IGNORED(cuFuncSetAttribute)
IGNORED(cuFuncSetCacheConfig)
IGNORED(cuGetErrorString)
IGNORED(cuInit)
IGNORED(cuModuleUnload)
IGNORED(cuPointerGetAttributes)
IGNORED(cuStreamIsCapturing)
