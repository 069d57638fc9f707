// What hipRTC gives a kernel. Included before every HIP source that builds without a HIP installation.
#pragma clang system_header

#define __HIPCC_RTC__ 1
#define HIP_VERSION_MAJOR 6
#define HIP_VERSION_MINOR 3
#define HIP_VERSION_PATCH 0
#define HIP_VERSION 60300000

#include <hiprtc_runtime.h>
